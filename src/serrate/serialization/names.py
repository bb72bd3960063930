"""The names by which PyTorch's pickles refer to dtypes, storages and rebuilding functions."""

from serrate.core import dtypes

STORAGE_CLASSES = {
    dtypes.boolean: "torch.BoolStorage",
    dtypes.uint8: "torch.ByteStorage",
    dtypes.int8: "torch.CharStorage",
    dtypes.int16: "torch.ShortStorage",
    dtypes.int32: "torch.IntStorage",
    dtypes.int64: "torch.LongStorage",
    dtypes.float16: "torch.HalfStorage",
    dtypes.bfloat16: "torch.BFloat16Storage",
    dtypes.float32: "torch.FloatStorage",
    dtypes.float64: "torch.DoubleStorage",
    dtypes.complex64: "torch.ComplexFloatStorage",
    dtypes.complex128: "torch.ComplexDoubleStorage",
}
UNTYPED_STORAGE = "torch.storage.UntypedStorage"
TENSOR_CLASS = "torch.Tensor"
SIZE = "torch.Size"
DEVICE = "torch.device"
LAYOUT = "torch.serialization._get_layout"

TENSOR = "torch._utils._rebuild_tensor_v2"
TENSOR_OF_DTYPE = "torch._utils._rebuild_tensor_v3"
META_TENSOR = "torch._utils._rebuild_meta_tensor_no_storage"
SPARSE_TENSOR = "torch._utils._rebuild_sparse_tensor"
JAGGED_TENSOR = "torch.nested._internal.nested_tensor._rebuild_njt"
PARAMETER = "torch._utils._rebuild_parameter"
PARAMETER_WITH_ATTRIBUTES = "torch._utils._rebuild_parameter_with_state"
WITH_ATTRIBUTES = "torch._tensor._rebuild_from_type_v2"
# Ours, for several ragged dimensions, which PyTorch cannot hold.
DEEP_JAGGED_TENSOR = "serrate.nested.nested_tensor_from_jagged"
