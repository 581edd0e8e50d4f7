import numpy as np

from sdflow.files.pictures.painting import Painter
from sdflow.files.pictures.scene import Shape, label_size
from sdflow.files.pictures.style import LIGHT, text_width


class TextSpy:
    def __init__(self):
        self.boxes = []

    def text(self, x, y, text, colour, size, bold=False):
        self.boxes.append((x, y - size * 0.8, x + text_width(text, size), y + size * 0.2))

    def box(self, *arguments):
        pass

    polygon = curve = box


def bounds(part):
    if isinstance(part, Shape):
        return part.x, part.y, part.x + part.width, part.y + part.height
    (width, height), (x, y) = label_size(part.link.label), part.route.label
    return part.x + x - width / 2, part.y + y - height / 2, part.x + x + width / 2, part.y + y + height / 2


def holds(outer, inner):
    return all(outer[k] - 0.01 <= inner[k] and inner[k + 2] <= outer[k + 2] + 0.01 for k in (0, 1))


def assert_tidy(scene, spy=TextSpy):
    """Siblings and their labels are apart, and each lies in its frame with all its text."""
    frames, siblings = {0: (0, 0, scene.width, scene.height)}, {}
    for part in scene.parts:
        box, pen = bounds(part), spy()
        Painter(pen, LIGHT).part(part)
        assert holds(frames[part.parent], box), part
        assert all(holds(box, text) for text in pen.boxes), part
        if isinstance(part, Shape):
            frames[part.id] = box
        if box[2] > box[0]:
            siblings.setdefault(part.parent, []).append(box)
    for boxes in map(np.array, siblings.values()):
        meets = (np.minimum(boxes[:, None, 2:], boxes[:, 2:]) - np.maximum(boxes[:, None, :2], boxes[:, :2]) > 0).all(2)
        assert meets.sum() == len(boxes), boxes[meets.sum(1) > 1]
