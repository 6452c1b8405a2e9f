"""Crops and their boxes, shared by degradations and detectors."""

from PIL import Image

Size = tuple[int, int]
"""A width and a height."""
Box = tuple[int, int, int, int]
"""A left, top, right and bottom, in pixels."""
Position = tuple[float, float]
"""A window's offset as a fraction of the horizontal and of the vertical margin."""


def get_box_size(box: Box) -> Size:
    return box[2] - box[0], box[3] - box[1]


def compute_window_box(image_size: Size, side: int, position: Position = (0.5, 0.5)) -> Box:
    """A square of `side`, or the largest that fits."""
    side = min(side, *image_size)
    left, top = (int((length - side) * x) for length, x in zip(image_size, position, strict=True))
    return left, top, left + side, top + side


def compute_centre_box(image_size: Size, crop_size: Size, like_torchvision: bool = False) -> Box:
    """Returns the left, top, right and bottom of a centred crop, clamped to the image size.

    An odd margin is rounded down. torchvision, and so most published pipelines, round it to even.
    """
    width, height = map(min, image_size, crop_size)
    to_integer = round if like_torchvision else int
    left, top = to_integer((image_size[0] - width) / 2), to_integer((image_size[1] - height) / 2)
    return left, top, left + width, top + height


def crop_centre(image: Image.Image, size: Size, like_torchvision: bool = False) -> Image.Image:
    return image.crop(compute_centre_box(image.size, size, like_torchvision))
