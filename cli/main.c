/* Reads the command line, and does the short commands. */
#include <errno.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"

static const char USAGE[] =
    "usage: braze run GRAPH [INPUT...] --out DIR [--seed N]\n"
    "       braze explain GRAPH [INPUT...] [--json | --dot]\n"
    "       braze emit GRAPH [INPUT...] [--passes]\n"
    "       braze bench GRAPH [INPUT...]\n"
    "       braze export GRAPH [INPUT...] --out FILE [--target NAME]...\n"
    "       braze export MODEL.pt2 --out FILE [--target NAME]...   (pip's command alone)\n"
    "       braze doctor\n"
    "       braze cache [--clear]\n"
    "\n"
    "GRAPH is TorchScript IR text, or an exported file. An INPUT is a .npy file, a literal (3, 0.5, true, None,\n"
    "[1,2]), or for all but run a description such as bf16[16384,4096].\n"
    "\n"
    "  --device cpu|cuda[:N]   default: the GPU, if there is one\n"
    "  --bind NAME=INPUT       gives a value that the text lacks\n"
    "  --schedule NAME=TEXT    schedules a value by hand\n"
    "  --options WORDS         relaxed, batch_invariant, tune, unfused, interpret, default_float64, float8_nan,\n"
    "                          no_libraries, tf32_products, tf32_convolutions, cudagraphs, piecemeal\n"
    "  --torch-threads N       draws eager CUDA PyTorch's numbers, for a card of N threads or -1 for this one\n"
    "  --help, --version\n";

static void describe(const Command *command, bz_report report)
{
    Session session = session_open(command, NO_DATA);
    bz_error error = {BZ_OK};
    char *text = bz_describe(session.executable, &session.call, report, &error);
    require(&error);
    fputs(text, stdout);
}

static void command_explain(const Command *command)
{
    describe(command, command->report);
}

static void command_emit(const Command *command)
{
    describe(command, command->report == BZ_PASSES ? BZ_PASSES : BZ_SOURCE);
}

static void command_doctor(const Command *command)
{
    (void)command;
    bz_error error = {BZ_OK};
    char *text = bz_diagnose(&error);
    require(&error);
    fputs(text, stdout);
}

static void command_cache(const Command *command)
{
    bz_error error = {BZ_OK};
    char *text = bz_cache(command->clear, &error);
    require(&error);
    fputs(text, stdout);
}

/* Flags go by the letters in FLAGS. A command that takes 'b' takes a graph. */
static const struct {
    const char *name, *flags;
    void (*perform)(const Command *command);
} COMMANDS[] = {
    {"run", "bSOdTos", command_run},    {"explain", "bSOdTsjg", command_explain}, {"emit", "bSOdTsp", command_emit},
    {"bench", "bSOdTs", command_bench}, {"export", "bSOdTot", command_export},    {"doctor", "", command_doctor},
    {"cache", "c", command_cache},
};

static const struct option FLAGS[] = {
    {"out", required_argument, NULL, 'o'},
    {"device", required_argument, NULL, 'd'},
    {"seed", required_argument, NULL, 's'},
    {"bind", required_argument, NULL, 'b'},
    {"schedule", required_argument, NULL, 'S'},
    {"options", required_argument, NULL, 'O'},
    {"torch-threads", required_argument, NULL, 'T'},
    {"target", required_argument, NULL, 't'},
    {"json", no_argument, NULL, 'j'},
    {"dot", no_argument, NULL, 'g'},
    {"passes", no_argument, NULL, 'p'},
    {"clear", no_argument, NULL, 'c'},
    {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, 'v'},
    {NULL, 0, NULL, 0},
};

/* A negative number wraps, as a seed does in PyTorch. */
static uint64_t whole_number(const char *flag, const char *text)
{
    char *end;
    errno = 0;
    uint64_t value = strtoull(text, &end, 10);
    if (end == text || *end || errno)
        stop(EXIT_USAGE, "%s takes a whole number of 64 bits, not '%s'", flag, text);
    return value;
}

static bz_device device_named(const char *name)
{
    if (!strcmp(name, "cpu") || !strcmp(name, "cuda"))
        return (bz_device){name[1] == 'p' ? BZ_CPU : BZ_CUDA, 0};
    if (strncmp(name, "cuda:", 5) != 0 || whole_number("cuda:", name + 5) > INT32_MAX)
        stop(EXIT_USAGE, "--device takes cpu, cuda or cuda:N, not '%s'", name);
    return (bz_device){BZ_CUDA, (int32_t)whole_number("cuda:", name + 5)};
}

static const char *assignment(const char *flag, const char *text)
{
    if (!strchr(text, '='))
        stop(EXIT_USAGE, "%s takes NAME=..., not '%s'", flag, text);
    return text;
}

static void take_flag(Command *command, int letter)
{
    switch (letter) {
    case 'o':
        command->out = optarg;
        break;
    case 'd':
        command->device = device_named(optarg);
        break;
    case 's':
        command->seed = whole_number("--seed", optarg);
        break;
    case 'T':
        command->torch_threads = (int64_t)whole_number("--torch-threads", optarg);
        break;
    case 'b':
        command->binds[command->bind_count++] = assignment("--bind", optarg);
        break;
    case 'S':
        command->schedules[command->schedule_count++] = assignment("--schedule", optarg);
        break;
    case 't':
        command->targets[command->target_count++] = optarg;
        break;
    case 'O':
        command->options = optarg;
        break;
    case 'c':
        command->clear = true;
        break;
    default:
        command->report = letter == 'p' ? BZ_PASSES : letter == 'j' ? BZ_EXPLAIN_JSON : BZ_EXPLAIN_DOT;
    }
}

static void answer_at_once(const char *word)
{
    bool help = !strcmp(word, "--help") || !strcmp(word, "-h");
    if (!help && strcmp(word, "--version") != 0)
        return;
    fputs(help ? USAGE : "braze " BZ_VERSION "\n", stdout);
    exit(EXIT_SUCCESS);
}

/* Only words that start with two dashes are flags, since an input may be a negative number. */
static Command read_words(int count, char **words, const char *allowed)
{
    const char **lists = (const char **)allocate(4 * (size_t)count, sizeof *lists);
    Command command = {.inputs = lists,
                       .binds = lists + count,
                       .schedules = lists + (ptrdiff_t)2 * count,
                       .targets = lists + (ptrdiff_t)3 * count};
    opterr = 0;
    for (optind = 2; optind < count;) {
        const char *word = words[optind];
        answer_at_once(word);
        if (strncmp(word, "--", 2) != 0) {
            *(command.graph ? &command.inputs[command.input_count++] : &command.graph) = words[optind++];
            continue;
        }
        int letter = getopt_long(count, words, "+:", FLAGS, NULL);
        if (letter == ':')
            stop(EXIT_USAGE, "%s needs a value", word);
        if (letter <= 0 || !strchr(allowed, letter))
            stop(EXIT_USAGE, "braze %s has no flag %s; see braze --help", words[1], word);
        take_flag(&command, letter);
    }
    if (!command.graph != !strchr(allowed, 'b'))
        stop(EXIT_USAGE, command.graph ? "braze %s takes no operand" : "braze %s needs a graph; see braze --help",
             words[1]);
    if (!command.out && strchr(allowed, 'o'))
        stop(EXIT_USAGE, "braze %s needs --out", words[1]);
    return command;
}

int main(int count, char **words)
{
    if (count < 2) {
        fputs(USAGE, stderr);
        return EXIT_USAGE;
    }
    answer_at_once(words[1]);
    for (size_t i = 0; i < sizeof COMMANDS / sizeof *COMMANDS; i++) {
        if (strcmp(words[1], COMMANDS[i].name) != 0)
            continue;
        Command command = read_words(count, words, COMMANDS[i].flags);
        COMMANDS[i].perform(&command);
        if (fflush(stdout) || ferror(stdout))
            stop(EXIT_REFUSED, "cannot write to standard output: %s", strerror(errno));
        return EXIT_SUCCESS;
    }
    stop(EXIT_USAGE, "there is no command '%s'; see braze --help", words[1]);
}
