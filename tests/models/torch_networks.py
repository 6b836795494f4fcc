"""The zoo's PyTorch models: published weights where there are some, and otherwise seeded ones.

A small model has the published configuration with a few narrow layers.
"""

import torch
import torchvision
import transformers
from torch import nn

from models.architectures import SMALL_VOCABULARY


class Pretrained(nn.Module):
    """Takes tensors in the order of `inputs`, and returns the fields in `outputs`."""

    def __init__(self, net: nn.Module, inputs: list[str], outputs: list[str]) -> None:
        super().__init__()
        self.net, self.inputs, self.outputs = net, inputs, outputs

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        result = self.net(**dict(zip(self.inputs, tensors, strict=True)))
        return tuple(result[name] for name in self.outputs)


class CachedDecoder(Pretrained):
    """After the first three, its inputs are each layer's keys and values; so are its outputs."""

    def __init__(self, net: nn.Module, inputs: list[str], outputs: list[str]) -> None:
        presents = [name.replace("past", "present") for name in inputs[3:]]
        super().__init__(net, inputs, outputs + presents)

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        cache = transformers.DynamicCache()
        for layer, pair in enumerate(zip(tensors[3::2], tensors[4::2], strict=True)):
            cache.update(*pair, layer)
        named = dict(zip(self.inputs[:3], tensors, strict=False))
        logits = self.net(**named, past_key_values=cache, use_cache=True).logits
        return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))


class Tagger(nn.Module):
    outputs = ("tags",)

    def __init__(self, vocabulary: int, width: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, width)
        self.lstm = nn.LSTM(width, width, num_layers=2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(2 * width, 9)

    def forward(self, input_ids: torch.Tensor) -> torch.Tensor:
        return self.head(self.lstm(self.embedding(input_ids))[0])


class UNet(nn.Module):
    """Goes up by a transposed convolution, then interpolates to the skipped tensor's size."""

    outputs = ("mask",)

    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        self.down = nn.ModuleList(map(self.block, [3, *widths], widths))
        pairs = list(zip(widths[:0:-1], widths[-2::-1], strict=True))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(a, b, 2, stride=2) for a, b in pairs)
        self.up = nn.ModuleList(self.block(2 * b, b) for _, b in pairs)
        self.head = nn.Conv2d(widths[0], 2, 1)

    @staticmethod
    def block(before: int, after: int) -> nn.Module:
        layers = []
        for channels in (before, after):
            layers += [nn.Conv2d(channels, after, 3, padding=1), nn.BatchNorm2d(after), nn.ReLU()]
        return nn.Sequential(*layers)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skipped = [self.down[0](x)]
        for block in self.down[1:]:
            skipped.append(block(nn.functional.max_pool2d(skipped[-1], 2)))
        x = skipped.pop()
        for grow, block in zip(self.grow, self.up, strict=True):
            skip = skipped.pop()
            x = nn.functional.interpolate(grow(x), size=skip.shape[2:], mode="bilinear")
            x = block(torch.cat([skip, x], dim=1))
        return self.head(x)


def with_measured_statistics(net: nn.Module, images: tuple[int, ...]) -> nn.Module:
    """With the initial batch-norm statistics the activations vanish, and the output is the last
    bias whatever the kernels compute. So the statistics are measured, as training would."""
    for layer in net.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
            nn.init.uniform_(layer.weight, 0.5, 1.5)
            nn.init.uniform_(layer.bias, 0.0, 2.0)
    with torch.no_grad():
        net.train()(torch.randn(images))
    return net


_WORDS = {"vocab_size": SMALL_VOCABULARY}
_ENCODER = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 48,
}
_ENCODER_DECODER = {"d_model": 32} | {
    f"{side}_{key}": value
    for side in ("encoder", "decoder")
    for key, value in {"layers": 2, "attention_heads": 2, "ffn_dim": 48}.items()
}
_SPECIAL_TOKENS = {f"{kind}_token_id": 0 for kind in ("pad", "bos", "eos", "decoder_start")}

# The class, the repository on Hugging Face, the outputs, and the small model's settings.
_PUBLISHED = {
    "resnet50": ("ResNetForImageClassification", "microsoft/resnet-50", ["logits"], {}),
    "distilbert-sst2": (
        "DistilBertForSequenceClassification",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        ["logits"],
        _WORDS | {"dim": 32, "n_layers": 2, "n_heads": 2, "hidden_dim": 48},
    ),
    "bert-base": (
        "BertModel",
        "google-bert/bert-base-uncased",
        ["last_hidden_state", "pooler_output"],
        _WORDS | _ENCODER,
    ),
    "distilgpt2": (
        "GPT2LMHeadModel",
        "distilbert/distilgpt2",
        ["logits"],
        _WORDS | _SPECIAL_TOKENS | {"n_embd": 32, "n_layer": 2, "n_head": 2},
    ),
    "t5-small": (
        "T5ForConditionalGeneration",
        "google-t5/t5-small",
        ["logits"],
        _WORDS
        | {"d_model": 32, "d_kv": 16, "d_ff": 48, "num_heads": 2}
        | {"num_layers": 2, "num_decoder_layers": 2},
    ),
    "vit-base": (
        "ViTForImageClassification",
        "google/vit-base-patch16-224",
        ["logits"],
        _ENCODER | {"image_size": 32, "patch_size": 8},
    ),
    "detr": (
        "DetrForObjectDetection",
        "facebook/detr-resnet-50",
        ["logits", "pred_boxes"],
        _ENCODER_DECODER
        | {
            "num_queries": 7,
            "backbone_config": transformers.ResNetConfig(
                embedding_size=8, hidden_sizes=[16] * 4, depths=[1] * 4, out_features=["stage4"]
            ),
        },
    ),
    "whisper-tiny": (
        "WhisperForConditionalGeneration",
        "openai/whisper-tiny",
        ["logits"],
        _WORDS | _SPECIAL_TOKENS | _ENCODER_DECODER | {"max_source_positions": 30},
    ),
    "wav2vec2": (
        "Wav2Vec2ForCTC",
        "facebook/wav2vec2-base-960h",
        ["logits"],
        _ENCODER | {"conv_dim": [16] * 7},
    ),
}


def network(name: str, inputs: list[str], *, small: bool) -> nn.Module:
    """In evaluation mode. Its `outputs` names its results."""
    torch.manual_seed(0)
    if name == "mobilenetv2":
        net = with_measured_statistics(torchvision.models.mobilenet_v2(), (8, 3, 224, 224))
        net.outputs = ("logits",)
    elif name == "lstm":
        net = Tagger(SMALL_VOCABULARY, 20) if small else Tagger(30_000, 256)
    elif name == "unet":
        widths = [4, 8, 16] if small else [32, 64, 128, 256, 512]
        net = with_measured_statistics(UNet(widths), (4, 3, 64, 64))
    else:
        class_name, repository, outputs, settings = _PUBLISHED[name]
        kind = getattr(transformers, class_name)
        if small:
            # Weights as small as the usual ones would leave every attention map flat.
            spread = dict.fromkeys(["initializer_range", "init_std"], 0.2)
            published = kind(kind.config_class(**settings, **spread))
        else:
            published = kind.from_pretrained(repository)
        published.config.use_cache = False
        net = (CachedDecoder if name == "distilgpt2" else Pretrained)(published, inputs, outputs)
    return net.eval()
