"""Continue a text with GPT-2, one token at a time, keeping the keys and values of earlier tokens.

    pip install -e ".[examples]"
    python examples/gpt2.py "The best way to learn a language is"

The first run downloads OpenAI's weights (550 MB) from Hugging Face.
"""

import sys

import serrate as torch
from serrate import nn
from serrate.nn import functional as F

REPOSITORY = "openai-community/gpt2"
VOCABULARY, CONTEXT, WIDTH, HEADS, LAYERS = 50257, 1024, 768, 12, 12
END_OF_TEXT = 50256


class Block(nn.Module):
    """Its parts have the names that the published weights use."""

    def __init__(self):
        super().__init__()
        self.ln_1, self.ln_2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.attn = nn.ModuleDict(
            {"c_attn": nn.Linear(WIDTH, 3 * WIDTH), "c_proj": nn.Linear(WIDTH, WIDTH)}
        )
        self.mlp = nn.ModuleDict(
            {"c_fc": nn.Linear(WIDTH, 4 * WIDTH), "c_proj": nn.Linear(4 * WIDTH, WIDTH)}
        )

    def forward(self, x, cache, start):
        batch, count, _ = x.shape
        end = start + count
        projected = self.attn.c_attn(self.ln_1(x)).view(batch, count, 3, HEADS, -1)
        query, key, value = projected.permute(2, 0, 3, 1, 4).unbind()
        keys, values = cache
        keys[:, :, start:end], values[:, :, start:end] = key, value
        # A prompt comes whole and is masked. After it, each new token sees all the others.
        seen = F.scaled_dot_product_attention(
            query, keys[:, :, :end], values[:, :, :end], is_causal=start == 0
        )
        x = x + self.attn.c_proj(seen.transpose(1, 2).reshape(batch, count, WIDTH))
        return x + self.mlp.c_proj(F.gelu(self.mlp.c_fc(self.ln_2(x)), approximate="tanh"))


class GPT2(nn.Module):
    def __init__(self):
        super().__init__()
        self.wte, self.wpe = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        self.h = nn.ModuleList(Block() for _ in range(LAYERS))
        self.ln_f = nn.LayerNorm(WIDTH)

    def empty_cache(self, batch, length):
        """Room for each layer's keys and values."""
        if length > CONTEXT:
            raise ValueError(f"GPT-2 has {CONTEXT} positions, but {length} are needed")
        shape = batch, HEADS, length, WIDTH // HEADS
        return [(torch.empty(shape), torch.empty(shape)) for _ in self.h]

    def forward(self, tokens, cache, start=0):
        """The logits of the next token, after a prompt, or after one more token at `start`."""
        x = self.wte(tokens) + self.wpe.weight[start : start + tokens.shape[1]]
        for block, layer_cache in zip(self.h, cache, strict=True):
            x = block(x, layer_cache, start)
        return F.linear(self.ln_f(x[:, -1]), self.wte.weight)

    @torch.no_grad()
    def generate(self, prompt, count):
        """The likeliest token, `count` times over: [batch, count]."""
        batch, length = prompt.shape
        cache = self.empty_cache(batch, length + count)
        chosen = [self(prompt, cache).argmax(-1, keepdim=True)]
        for position in range(length, length + count - 1):
            chosen.append(self(chosen[-1], cache, position).argmax(-1, keepdim=True))
        return torch.cat(chosen, 1)


def pretrained():
    from huggingface_hub import hf_hub_download

    published = torch.load(hf_hub_download(REPOSITORY, "model.safetensors"))
    with torch.device("meta"):  # No time goes on random weights that would be replaced.
        model = GPT2()
    # The file has the linear layers' weights as [inputs, outputs].
    weights = {
        name: published[name].t() if ".c_" in name else published[name]
        for name in model.state_dict()
    }
    model.load_state_dict(weights, assign=True)
    return model.eval()


def main(text="The best way to learn a language is"):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_pretrained(REPOSITORY)
    prompt = torch.tensor([tokenizer.encode(text).ids or [END_OF_TEXT]])
    print(text + tokenizer.decode(pretrained().generate(prompt, 20)[0].tolist()))


if __name__ == "__main__":
    main(*sys.argv[1:2])
