import pytest


@pytest.fixture
def integer_resize(monkeypatch):
    """Have v2 resize uint8 in integers. It may choose floats, by the CPU and by its release."""
    monkeypatch.setattr(
        "torchvision.transforms.v2.functional._geometry._do_native_uint8_resize_on_cpu",
        lambda mode: mode.value in ("bilinear", "bicubic"),
    )
