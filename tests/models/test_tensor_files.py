import safetensors.torch
import torch

from harken.models.tensor_files import read_tensors, write_tensors


def test_the_library_reads_what_is_written(tmp_path):
    kinds = (
        torch.bool,
        torch.uint8,
        torch.int8,
        torch.bfloat16,
        torch.half,
        torch.int32,
        torch.float,
        torch.long,
        torch.double,
    )
    tensors = {str(kind): (9 * torch.rand(3, 5)).to(kind).T for kind in kinds}
    tensors |= {"scalar é": torch.tensor(2.0, requires_grad=True), "empty": torch.zeros(0, 4)}
    write_tensors(tmp_path / "a", tensors, {"note": "é"})
    torch.testing.assert_close(safetensors.torch.load_file(tmp_path / "a"), tensors, rtol=0, atol=0)
    assert read_tensors(tmp_path / "a")[1] == {"note": "é"}
