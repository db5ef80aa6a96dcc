"""Whole models with random weights, on the default device. On a GPU they compute in bfloat16.

Each takes `compiled`, which wraps a module or a function as torch.compile does, and gives a step. That gives a number.
"""

from functools import partial

import timm
import torch
import torch.nn.functional as F
import transformers as hf
from torch import nn

CHANNELS_LAST = {"memory_format": torch.channels_last}


class Training:
    def __init__(self, compiled, model, loss_of):
        self.model, self.forward, self.loss_of = model.train(), compiled(model), loss_of
        self.gpu = torch.get_default_device().type == "cuda"

    def __call__(self):
        torch.compiler.cudagraph_mark_step_begin()
        self.model.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, enabled=self.gpu):
            loss = self.loss_of(self.forward)
        loss.backward()
        return loss.detach()


def narrowed(item):
    return item.bfloat16() if torch.get_default_device().type == "cuda" else item


def inference(forward, call):
    return torch.no_grad()(lambda: call(forward).float().square().mean())


def language(kind, config, compiled, batch=16, length=512):
    ids = torch.randint(30000, (batch, length))
    return Training(compiled, getattr(hf, kind)(config), lambda forward: forward(input_ids=ids, labels=ids).loss)


def encoder(compiled, batch=1):
    ids, model = torch.randint(30000, (batch, 128)), narrowed(hf.BertModel(hf.BertConfig()).eval())
    return inference(compiled(model), lambda forward: forward(input_ids=ids).last_hidden_state)


def vision(name, batch, compiled, trains=True):
    x, labels = torch.randn(batch, 3, 224, 224).to(**CHANNELS_LAST), torch.randint(1000, (batch,))
    model = timm.create_model(name).to(**CHANNELS_LAST)
    if trains:
        return Training(compiled, model, lambda forward: F.cross_entropy(forward(x), labels))
    x = narrowed(x)
    return inference(compiled(narrowed(model.eval())), lambda forward: forward(x))


class Int4Linear(nn.Module):
    """Two weights to a byte, and a scale for each 128."""

    def __init__(self, linear):
        super().__init__()
        groups = linear.weight.detach().unflatten(1, (-1, 128))
        self.scale = nn.Buffer(groups.abs().amax(-1, keepdim=True) / 7)
        fields = (groups / self.scale + 8).round().to(torch.uint8).flatten(1)
        self.packed = nn.Buffer(fields[:, ::2] | fields[:, 1::2] << 4)

    def forward(self, x):
        fields = torch.stack([self.packed & 15, self.packed >> 4], -1).view(len(self.packed), -1, 128)
        return F.linear(x, ((fields.to(x.dtype) - 8) * self.scale).flatten(1))


def decode(compiled, quantised=None):
    """One token at Llama 3.2 1B's sizes, with 512 tokens in a static cache of 1,024."""
    config = hf.LlamaConfig(
        vocab_size=128256,
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=16,
        num_attention_heads=32,
        num_key_value_heads=8,
        tie_word_embeddings=True,
    )
    model, prompt = narrowed(hf.LlamaForCausalLM(config).eval()), torch.randint(30000, (1, 512))
    for name, module in list(model.named_modules()):
        if quantised and isinstance(module, nn.Linear):
            model.set_submodule(name, quantised(module))
    cache, token = hf.StaticCache(config=config, max_cache_len=1024), prompt[:, :1].clone()
    with torch.no_grad():
        model(input_ids=prompt, past_key_values=cache)
    one = compiled(lambda token: model(input_ids=token, past_key_values=cache).logits)
    return inference(one, lambda forward: forward(token))


class GraphNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(128, 128) for _ in range(3))

    def forward(self, x, source, target, weight):
        for layer in self.layers:
            x = torch.zeros_like(x).index_add(0, target, layer(x)[source].float() * weight[:, None]).relu()
        return x.square().mean()


def graph_network(compiled, nodes=170_000, edges=1_200_000):
    inputs = torch.randn(nodes, 128), *torch.randint(nodes, (2, edges)), torch.rand(edges) / 7
    return Training(compiled, GraphNetwork(), lambda forward: forward(*inputs))


class Block(nn.Module):
    def __init__(self, before, after):
        super().__init__()
        self.first = nn.Sequential(nn.GroupNorm(32, before), nn.SiLU(), nn.Conv2d(before, after, 3, padding=1))
        self.time = nn.Linear(256, after)
        self.second = nn.Sequential(
            nn.GroupNorm(32, after), nn.SiLU(), nn.Dropout(0.1), nn.Conv2d(after, after, 3, padding=1)
        )
        self.skip = nn.Conv2d(before, after, 1)

    def forward(self, x, time):
        return self.second(self.first(x) + self.time(time)[:, :, None, None]) + self.skip(x)


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList([Block(128, 128), Block(128, 256)])
        self.middle = Block(256, 256)
        self.up = nn.ModuleList([Block(512, 256), Block(384, 128)])

    def forward(self, x, time):
        kept = []
        for block in self.down:
            kept.append(block(x, time))
            x = F.avg_pool2d(kept[-1], 2)
        x = self.middle(x, time)
        for block in self.up:
            x = block(torch.cat([F.interpolate(x, scale_factor=2.0), kept.pop()], 1), time)
        return x.square().mean()


def unet(compiled):
    inputs = torch.randn(32, 128, 64, 64).to(**CHANNELS_LAST), torch.randn(32, 256)
    return Training(compiled, UNet().to(**CHANNELS_LAST), lambda forward: forward(*inputs))


def adamw(compiled):
    parameters = list(timm.create_model("resnet50").parameters())
    for parameter in parameters:
        parameter.grad = torch.randn_like(parameter) / 100
    optimiser = torch.optim.AdamW(parameters, lr=torch.tensor(1e-5), foreach=True, capturable=True)
    optimiser.step()
    step = compiled(lambda: optimiser.step())
    return lambda: (step(), parameters[0].detach().sum())[1]


QWEN = hf.Qwen3Config(
    hidden_size=1024,
    intermediate_size=2816,
    num_hidden_layers=4,
    num_attention_heads=16,
    num_key_value_heads=4,
    head_dim=64,
    vocab_size=32000,
    use_cache=False,
)
T5 = hf.T5Config(num_layers=3, decoder_start_token_id=0, use_cache=False)

NETWORKS = {
    "cuda": {
        "gpt2": partial(language, "GPT2LMHeadModel", hf.GPT2Config(use_cache=False)),
        "qwen3": partial(language, "Qwen3ForCausalLM", QWEN),
        "t5": partial(language, "T5ForConditionalGeneration", T5, length=256),
        "resnet50": partial(vision, "resnet50", 64),
        "mobilenet": partial(vision, "mobilenetv3_large_100", 128),
        "swin": partial(vision, "swin_tiny_patch4_window7_224", 32),
        "unet": unet,
        "graph_network": graph_network,
        "adamw": adamw,
        "bert_inference": encoder,
        "decode": decode,
        "decode_int4": partial(decode, quantised=Int4Linear),
    },
    "cpu": {
        "bert": partial(language, "BertForMaskedLM", hf.BertConfig(num_hidden_layers=4), batch=4, length=128),
        "bert_inference": partial(encoder, batch=2),
        "resnet18": partial(vision, "resnet18", 8),
        "resnet50_inference": partial(vision, "resnet50", 4, trains=False),
    },
}
