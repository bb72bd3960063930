import numpy as np

from tests.operators.table.rows import Call, Exactly, Row, Values

DTYPES = ("float32", "float64", "int64")
_SWAPPED = {None: "forward", "forward": "backward", "ortho": "ortho"}


def _hfftn(x, s=None, axes=None, norm=None):
    return np.fft.irfftn(x.conj(), s, axes, _SWAPPED[norm])


def _ihfftn(x, s=None, axes=None, norm=None):
    return np.fft.rfftn(x, s, axes, _SWAPPED[norm]).conj()


def _transforms(kind, covers=()):
    many = {"hfft": _hfftn, "ihfft": _ihfftn}.get(kind) or getattr(np.fft, kind + "n")

    def signal(*shape):
        return Values(*shape, dtype=None if kind in ("rfft", "ihfft") else "complex128")

    errors = [
        (Call(Values(4), 0), RuntimeError, "1 or more"),
        (Call(Values(4), norm="both"), RuntimeError, "ortho"),
        (Call(Values(4), dim=1), IndexError, "1"),
    ]
    one = [Call(Values(4)), Call(signal(3, 2), 5, 0, "ortho")]
    yield Row(f"fft.{kind}", one, getattr(np.fft, kind), DTYPES, errors, covers)
    yield Row(
        f"fft.{kind}2",
        [Call(signal(2, 3))],
        lambda x: many(x, None, (-2, -1)),
        DTYPES,
        orders=1,
    )
    yield Row(
        f"fft.{kind}n",
        [Call(Values(2, 3)), Call(signal(3, 1, 2), (3, 2), (2, 0), "forward")],
        many,
        DTYPES,
        [(Call(Values(2, 3), (2, 2), (0,)), RuntimeError, "one each")],
        orders=1,
    )


def _stft(x, n_fft, hop_length, window, center=True, normalized=False, return_complex=True):
    x = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(n_fft // 2,) * 2], "reflect") if center else x
    starts = range(0, x.shape[-1] - n_fft + 1, hop_length)
    frames = np.stack([x[..., start : start + n_fft] * window for start in starts], -1)
    transform = np.fft.fft if np.iscomplexobj(x) else np.fft.rfft
    return transform(frames, axis=-2, norm="ortho" if normalized else None)


def _istft(spectra, n_fft, hop_length, window):
    frames = np.fft.irfft(spectra, n_fft, axis=0).T
    signal, cover = np.zeros((2, n_fft + hop_length * (len(frames) - 1)))
    for n, frame in enumerate(frames):
        signal[n * hop_length :][:n_fft] += frame * window
        cover[n * hop_length :][:n_fft] += window**2
    return (signal / cover)[n_fft // 2 : -(n_fft // 2)]


WINDOW = Values(4, low=0.5, dtype="float64")
SPECTRA = Values(3, 3, dtype="complex128")

ROWS = [
    *_transforms("fft", ("spectrum",)),
    *_transforms("ifft"),
    *_transforms("rfft", ("half_spectrum",)),
    *_transforms("irfft", ("real_signal",)),
    *_transforms("hfft"),
    *_transforms("ihfft"),
    *[
        Row(f"fft.{name}", [Call(5), Call(4, 0.5)], getattr(np.fft, name), ("float32",))
        for name in ("fftfreq", "rfftfreq")
    ],
    *[
        Row(f"fft.{name}", [Call(Values(2, 3)), Call(Values(5), 0)], getattr(np.fft, name), DTYPES)
        for name in ("fftshift", "ifftshift")
    ],
    Row(
        "stft",
        [
            Call(Values(6), 4, 2, window=WINDOW, return_complex=True),
            Call(
                Values(1, 5, dtype="complex128"), 4, 1, window=WINDOW, center=False, normalized=True
            ),
        ],
        _stft,
        ("float64",),
        errors=[
            (Call(Values(6), 4), RuntimeError, "return_complex"),
            (Call(Values(3), 4, center=False, return_complex=True), RuntimeError, "pad the signal"),
        ],
        orders=1,
    ),
    Row(
        "istft",
        [Call(SPECTRA, 4, 2, window=WINDOW)],
        _istft,
        ("float64",),
        errors=[
            (Call(SPECTRA, 8), RuntimeError, "needs 5"),
            (Call(SPECTRA, 4, 2, window=Exactly([0, 0, 0, 1])), RuntimeError, "leave a gap"),
        ],
        orders=1,
    ),
]
