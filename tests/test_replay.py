"""The backend's modes, and CUDA graphs."""

import copy

import pytest
import torch
import torch.nn.functional as F
import transformers as hf

import braze


def replayed(function, **keywords):
    braze.reports(clear=True)
    return torch.compile(function, backend="braze", mode="reduce-overhead", **keywords)


def network():
    layers = torch.nn.Linear(24, 48), torch.nn.BatchNorm1d(48), torch.nn.GELU(), torch.nn.Linear(48, 5)
    return torch.nn.Sequential(*layers).cuda()


def launches_a_graph(call):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        call()
    return any("GraphLaunch" in event.name for event in profile.events())


@pytest.mark.parametrize("mode", ["default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"])
def test_every_mode_gives_eager_s_results(mode, device):
    fused = torch.compile(lambda x: x.softmax(-1) * 2, backend="braze", mode=mode)
    for _ in range(4):
        x = torch.randn(40, 70, device=device)
        torch.testing.assert_close(fused(x), x.softmax(-1) * 2)


def test_an_unknown_mode_is_refused():
    with pytest.raises(RuntimeError, match="no mode 'quick'"):
        torch.compile(lambda x: x + 1, backend="braze", mode="quick")(torch.ones(2))


def test_the_report_says_why_a_graph_is_not_captured():
    replayed(lambda x: x + 1)(torch.ones(2))
    assert "is not on a GPU" in braze.reports()[0].uncaptured
    assert "not captured" in str(braze.reports()[0])


@pytest.mark.gpu
@pytest.mark.parametrize("accumulated", [1, 3])
def test_training_with_changing_sizes(accumulated):
    eager = network()
    model = copy.deepcopy(eager)
    batches = [torch.randn(rows, 24, device="cuda") for rows in [16, 16, 9, 16, 9, 9] * 4]
    for forward, own in ((replayed(model), model), (eager, eager)):
        optimiser = torch.optim.SGD(own.parameters(), 0.05)
        for turn, batch in enumerate(batches, 1):
            forward(batch).square().mean().backward()
            if turn % accumulated == 0:
                optimiser.step()
                optimiser.zero_grad()
    torch.testing.assert_close(model.state_dict(), eager.state_dict(), rtol=1e-4, atol=1e-5)
    assert not any(report.uncaptured for report in braze.reports())


@pytest.mark.gpu
def test_each_replay_draws_afresh():
    fused, x = replayed(lambda x: F.dropout(x, 0.5)), torch.ones(999, device="cuda")
    assert len({tuple(fused(x).tolist()) for _ in range(6)}) == 6
    assert launches_a_graph(lambda: fused(x))


@pytest.mark.gpu
def test_a_write_to_an_ordinary_input_arrives():
    fused = replayed(lambda x: x.add_(1) * 2)
    for _ in range(4):
        x = torch.zeros(9, device="cuda")
        assert (fused(x).tolist(), x.tolist()) == ([2] * 9, [1] * 9)


@pytest.mark.gpu
def test_a_replay_s_bad_index_is_an_error():
    fused, x = replayed(lambda x, index: x[index] * 2), torch.ones(9, device="cuda")
    for index in (1, 2, 3, 4, 99):
        fused(x, torch.tensor([index], device="cuda"))
    torch.cuda.synchronize()
    with pytest.raises(braze.Error, match="index 99"):
        fused(x, torch.tensor([1], device="cuda"))


@pytest.mark.gpu
def test_what_waits_for_the_gpu_runs_uncaptured():
    fused, x = replayed(lambda x: x[x > 0].sum(), fullgraph=True), torch.randn(99, device="cuda")
    for _ in range(4):
        torch.testing.assert_close(fused(x), x[x > 0].sum())
    assert braze.reports()[0].uncaptured


@pytest.mark.gpu
def test_generate_with_a_static_cache():
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4}
    model = hf.LlamaForCausalLM(hf.LlamaConfig(vocab_size=300, eos_token_id=None, **sizes)).cuda().eval()
    prompt, settings = torch.randint(300, (2, 7), device="cuda"), {"max_new_tokens": 12, "do_sample": False}
    expected = model.generate(prompt, **settings)
    braze.reports(clear=True)
    settings |= {"cache_implementation": "static", "compile_config": hf.CompileConfig(backend="braze")}
    for _ in range(2):
        assert torch.equal(model.generate(prompt, **settings), expected)
    assert braze.reports()
    assert not any(report.uncaptured for report in braze.reports())
