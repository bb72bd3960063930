"""The spectra of a signal's overlapping frames, and the way back."""

from serrate.core.errors import warn
from serrate.core.geometry import as_integer
from serrate.core.registry import composite
from serrate.core.tensor import Tensor
from serrate.operators.complex_numbers.parts import view_as_real
from serrate.operators.creation import arange
from serrate.operators.fourier.primitives import resized
from serrate.operators.fourier.transforms import fft, ifft, irfft, rfft
from serrate.operators.indexing.patterns import pad
from serrate.operators.resampling.borders import pad_from_input

_LEAST_COVER = 1e-11  # Where the windows' squares add up to less, the signal is lost.


def _framing(
    name: str, like: Tensor, n_fft: int, hop: int | None, width: int | None, window: Tensor | None
) -> tuple[int, int, Tensor]:
    """The step between frames, the window's own width, and the window centred in a frame."""
    n_fft = as_integer(name, "`n_fft`", n_fft)
    hop = n_fft // 4 if hop is None else as_integer(name, "`hop_length`", hop)
    width = n_fft if width is None else as_integer(name, "`win_length`", width)
    if hop < 1 or not 0 < width <= n_fft:
        raise RuntimeError(
            f"{name}: got n_fft={n_fft}, hop_length={hop} and win_length={width}; "
            "all must be positive, and the window no wider than a frame"
        )
    if window is None:
        window = like.new_ones(width, dtype=like._dtype.to_real())
    if window._shape != (width,):
        raise RuntimeError(f"{name}: the window has shape {list(window._shape)}; pass [{width}]")
    before = (n_fft - width) // 2
    return hop, width, pad(window, (before, n_fft - width - before))


@composite(autocast="float32")
def stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Tensor:
    """The spectra of windowed frames of `n_fft` samples, as [batch, frequency, frame].

    With `center`, the signal is padded so that frame `t` is centred on sample `t * hop_length`.
    Otherwise the frame starts there, or its window does with `align_to_window`. Real input gives
    no negative frequencies, unless `onesided` is false. Without `return_complex`, the parts of each
    number lie along one more dimension.
    """
    if input.ndim not in (1, 2) or not input._dtype._is_inexact:
        raise RuntimeError(
            f"stft: got {input._dtype} of shape {list(input._shape)}; "
            "pass floating-point or complex samples, as [time] or [batch, time]"
        )
    hop, width, window = _framing("stft", input, n_fft, hop_length, win_length, window)
    is_complex = input._dtype.is_complex or window._dtype.is_complex
    if return_complex is None and not is_complex:
        raise RuntimeError("stft: the signal is real; choose the result's form by `return_complex`")
    if onesided and is_complex:
        raise RuntimeError("stft: a complex signal's spectrum has two sides; leave out `onesided`")
    if center and align_to_window is not None:
        raise RuntimeError("stft: `align_to_window` is for frames that are not centred")

    signals = input if input.ndim == 2 else input.unsqueeze(0)
    if center:
        border = (n_fft // 2, n_fft // 2)
        is_constant = pad_mode == "constant"
        signals = pad(signals, border) if is_constant else pad_from_input(signals, border, pad_mode)
    elif align_to_window:
        before = (n_fft - width) // 2
        signals = pad(signals, (before, n_fft - width - before))
    if signals._shape[1] < n_fft:
        raise RuntimeError(
            f"stft: {signals._shape[1]} samples do not fill a frame of {n_fft}; pad the signal"
        )
    transform = fft if is_complex or onesided is False else rfft
    frames = signals.unfold(1, n_fft, hop) * window
    spectra = transform(frames, norm="ortho" if normalized else None).mT
    spectra = spectra if input.ndim == 2 else spectra.squeeze(0)
    return view_as_real(spectra) if return_complex is False else spectra


@composite()
def istft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    """The signal whose `stft` is nearest to the input, cut or padded to `length` samples.

    The windows must leave no gap between frames.
    """
    if input.ndim not in (2, 3) or not input._dtype.is_complex or not input.numel():
        raise RuntimeError(
            f"istft: got {input._dtype} of shape {list(input._shape)}; "
            "pass complex spectra, as [frequency, frame] or [batch, frequency, frame]"
        )
    hop, width, window = _framing("istft", input, n_fft, hop_length, win_length, window)
    frequencies, count = input._shape[-2:]
    onesided = frequencies != n_fft if onesided is None else onesided
    if frequencies != (wanted := n_fft // 2 + 1 if onesided else n_fft):
        raise RuntimeError(f"istft: got {frequencies} frequencies; n_fft={n_fft} needs {wanted}")
    if hop > width:
        raise RuntimeError(f"istft: windows of {width} that are {hop} apart leave gaps; hop less")
    if onesided if return_complex else window._dtype.is_complex:
        raise RuntimeError(
            "istft: a one-sided spectrum gives a real signal, and a complex window a complex one; "
            "change `return_complex`"
        )

    inverse = ifft if return_complex else irfft
    frames = inverse(input.mT, n_fft, norm="ortho" if normalized else None) * window
    span = n_fft + hop * (count - 1)
    places = arange(span, device=input.device).unfold(0, n_fft, hop).flatten()

    def overlapped(frames: Tensor) -> Tensor:
        return frames.new_zeros((*frames._shape[:-2], span)).index_add(
            -1, places, frames.flatten(-2)
        )

    start = n_fft // 2 if center else 0
    length = span - 2 * start if length is None else as_integer("istft", "`length`", length)
    if length < 1:
        raise RuntimeError(f"istft: the signal would have {length} samples; it needs 1 or more")
    cover = overlapped(window.square().expand(count, n_fft))[start : start + length]
    if not cover.is_meta and cover.abs().min() < _LEAST_COVER:
        raise RuntimeError("istft: the windows leave a gap; hop less, or pass center=True")
    if len(cover) < length:
        warn(f"istft: the frames end after {len(cover)} samples; zeros follow")
    return resized(overlapped(frames)[..., start : start + length] / cover, -1, length)
