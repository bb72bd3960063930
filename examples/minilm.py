"""Rank sentences by their likeness to the first, with the BERT encoder all-MiniLM-L6-v2.

    pip install -e ".[examples]"
    python examples/minilm.py "A query" "One sentence" "Another sentence"

The sentences are the rows of a jagged tensor, so there is no padding and no mask. The first run
downloads the Sentence Transformers project's weights (90 MB) from Hugging Face.
"""

import sys

import serrate as torch
from serrate import nn
from serrate.nn import functional as F

REPOSITORY = "sentence-transformers/all-MiniLM-L6-v2"
VOCABULARY, CONTEXT, WIDTH, HEADS, LAYERS, EPS = 30522, 512, 384, 12, 6, 1e-12
SENTENCES = (
    "How do I keep bread fresh?",
    "The train to Lyon leaves at nine, and there is a slower one half an hour after that.",
    "A loaf lasts longer in a cloth bag.",
    "Cats purr.",
)
# Where the published weights keep the parts of a `TransformerEncoderLayer`.
PARTS = {
    "self_attn.out_proj": "attention.output.dense",
    "norm1": "attention.output.LayerNorm",
    "linear1": "intermediate.dense",
    "linear2": "output.dense",
    "norm2": "output.LayerNorm",
}


class MiniLM(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.positions = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        self.norm = nn.LayerNorm(WIDTH, EPS)
        layer = nn.TransformerEncoderLayer(
            WIDTH, HEADS, 4 * WIDTH, activation="gelu", layer_norm_eps=EPS, batch_first=True
        )
        self.encoder = nn.TransformerEncoder(layer, LAYERS)

    def states(self, tokens):
        """A vector for each token: [sentences, ragged] gives [sentences, ragged, WIDTH]."""
        # Each row takes as many of the positions as it has tokens.
        return self.encoder(self.norm(self.words(tokens) + self.positions.weight[None]))

    def forward(self, tokens):
        """A unit vector for each sentence."""
        return F.normalize(self.states(tokens).mean(1))


def renamed(published):
    """BERT's weights, as a state dict for `MiniLM`."""
    # Every token is in the first segment, so that segment's vector can join the positions'.
    segment = published["embeddings.token_type_embeddings.weight"][0]
    weights = {
        "words.weight": published["embeddings.word_embeddings.weight"],
        "positions.weight": published["embeddings.position_embeddings.weight"] + segment,
    }
    for kind in ("weight", "bias"):
        weights[f"norm.{kind}"] = published[f"embeddings.LayerNorm.{kind}"]
        for number in range(LAYERS):
            ours, theirs = f"encoder.layers.{number}", f"encoder.layer.{number}"
            for part, source in PARTS.items():
                weights[f"{ours}.{part}.{kind}"] = published[f"{theirs}.{source}.{kind}"]
            names = [f"{theirs}.attention.self.{each}.{kind}" for each in ("query", "key", "value")]
            weights[f"{ours}.self_attn.in_proj_{kind}"] = torch.cat([published[n] for n in names])
    return weights


def pretrained():
    from huggingface_hub import hf_hub_download

    model = MiniLM()
    model.load_state_dict(renamed(torch.load(hf_hub_download(REPOSITORY, "model.safetensors"))))
    return model.eval()


def tokenize(sentences):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_pretrained(REPOSITORY)
    tokenizer.no_padding()
    rows = [each.ids for each in tokenizer.encode_batch(list(sentences))]
    return torch.nested.nested_tensor(rows, layout=torch.jagged)


def main(sentences=SENTENCES):
    with torch.no_grad():
        vectors = pretrained()(tokenize(sentences))
    likeness, order = (vectors @ vectors[0]).sort(descending=True)
    for score, index in zip(likeness.tolist(), order.tolist(), strict=True):
        print(f"{score:6.3f}  {sentences[index]}")


if __name__ == "__main__":
    main(sys.argv[1:] or SENTENCES)
