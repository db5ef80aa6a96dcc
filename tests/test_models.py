"""Whole models through torch.compile, against eager PyTorch."""

import copy

import pytest
import torch
import transformers as hf

import braze
from braze._torch.nodes import FOREIGN

SIZES = {"num_hidden_layers": 2, "hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4}


def gpt2(dropout=0.0, **more):
    rates = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), dropout)
    return hf.GPT2LMHeadModel(
        hf.GPT2Config(
            **{"vocab_size": 211, "n_embd": 64, "n_layer": 2, "n_head": 4, "use_cache": False, **rates, **more}
        )
    )


def timm_model(name, **more):
    return pytest.importorskip("timm").create_model(name, num_classes=10, **more)


TEXT = {
    "gpt2": gpt2,
    "bert": lambda: hf.BertForMaskedLM(
        hf.BertConfig(vocab_size=211, hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0, **SIZES)
    ),
    "llama": lambda: hf.LlamaForCausalLM(hf.LlamaConfig(vocab_size=211, use_cache=False, **SIZES)),
    "t5": lambda: hf.T5ForConditionalGeneration(
        hf.T5Config(
            vocab_size=211,
            d_model=64,
            d_kv=16,
            d_ff=128,
            num_layers=2,
            num_heads=4,
            dropout_rate=0.0,
            decoder_start_token_id=0,
            use_cache=False,
        )
    ),
}
IMAGE = {
    "vit": lambda: hf.ViTForImageClassification(hf.ViTConfig(image_size=64, patch_size=16, num_labels=10, **SIZES)),
    "resnet18": lambda: timm_model("resnet18"),
    "convnext": lambda: timm_model("convnext_atto", depths=(1, 1, 2, 1)),
}


def loss_of(model, name, batch):
    if name in TEXT:
        return model(input_ids=batch, labels=batch).loss
    logits = model(batch)
    return torch.nn.functional.cross_entropy(
        getattr(logits, "logits", logits), torch.arange(len(batch), device=batch.device)
    )


def assert_same_gradients(ours, theirs, tolerance):
    largest = max(parameter.grad.norm() for parameter in theirs.parameters() if parameter.grad is not None)
    for (name, mine), eager in zip(ours.named_parameters(), theirs.parameters(), strict=True):
        if eager.grad is not None:
            assert (mine.grad - eager.grad).norm() <= tolerance * (eager.grad.norm() + 1e-3 * largest), name


@pytest.mark.parametrize(
    ("name", "autocast"), [*((name, False) for name in TEXT | IMAGE), ("gpt2", True), ("llama", True)]
)
@torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
def test_loss_and_gradients(name, autocast, device):
    eager = (TEXT | IMAGE)[name]().to(device).train()
    model = copy.deepcopy(eager)
    batch = torch.randint(211, (3, 19), device=device) if name in TEXT else torch.randn(4, 3, 64, 64, device=device)
    braze.reports(clear=True)
    with torch.autocast(device, torch.bfloat16, autocast):
        losses = [loss_of(each, name, batch) for each in (torch.compile(model, backend="braze"), eager)]
    for loss in losses:
        loss.backward()
    torch.testing.assert_close(*losses, rtol=1e-2 if autocast else 1e-5, atol=0)
    assert_same_gradients(model, eager, 5e-2 if autocast else 2e-3)
    torch.testing.assert_close(list(model.buffers()), list(eager.buffers()), rtol=1e-4, atol=1e-5)
    reports = braze.reports()
    fused = sum(report.fused.total() for report in reports)
    missed = sum(count for report in reports for (_, reason), count in report.left.items() if reason not in FOREIGN)
    assert fused >= 0.98 * (fused + missed) > 0, "\n".join(map(str, reports))


def test_pretrained_model_generates_the_same_tokens():
    model = hf.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval()
    prompt = torch.tensor([[464, 17066, 318, 257]])
    expected = model.generate(prompt, max_new_tokens=16, do_sample=False)
    model.forward = torch.compile(model.forward, backend="braze", dynamic=True)
    assert torch.equal(model.generate(prompt, max_new_tokens=16, do_sample=False), expected)
    assert any(report.regions for report in braze.reports())


def test_lengths_share_kernels(device):
    model, counts = gpt2(n_positions=512).to(device).eval(), []
    for lengths in ([128], range(1, 513)):
        torch._dynamo.reset()
        braze.reports(clear=True)
        compiled = torch.compile(model, backend="braze", dynamic=True)
        with torch.no_grad():
            for length in lengths:
                tokens = torch.randint(211, (2, length), device=device)
                logits = compiled(tokens).logits
                if length % 37 == 1:
                    torch.testing.assert_close(logits, model(tokens).logits, rtol=1e-4, atol=1e-4)
        counts.append(sum(report.kernel_count for report in braze.reports()))
    assert 0 < counts[1] <= 4 * counts[0]


@pytest.mark.gpu
def test_training_with_dropout_follows_eager():
    eager = gpt2(0.1).cuda().train()
    model, tokens, curves = copy.deepcopy(eager), torch.randint(211, (20, 8, 64), device="cuda"), []
    for each in (torch.compile(model, backend="braze"), eager):
        optimiser = torch.optim.SGD(each.parameters(), 0.1)
        torch.manual_seed(1)
        curves.append([])
        for batch in tokens:
            optimiser.zero_grad()
            (loss := loss_of(each, "gpt2", batch)).backward()
            optimiser.step()
            curves[-1].append(loss.item())
        curves[-1].append(torch.cuda.default_generators[0].get_offset())
    torch.testing.assert_close(curves[0], curves[1], rtol=1e-5, atol=0)


@pytest.mark.gpu
def test_checkpointing_changes_no_gradient():
    plain = gpt2(0.1, attn_implementation="eager").cuda().train()
    saving, tokens = copy.deepcopy(plain), torch.randint(211, (8, 64), device="cuda")
    saving.gradient_checkpointing_enable({"use_reentrant": False})
    for model in (plain, saving):
        torch.manual_seed(1)
        loss_of(torch.compile(model, backend="braze", options={"strict": True}), "gpt2", tokens).backward()
    assert_same_gradients(saving, plain, 1e-4)
