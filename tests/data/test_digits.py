import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps
from scipy import ndimage

import minidl as dl
from minidl.data import read_digit


@pytest.fixture(scope="module")
def net(mnist):
    dl.seed(0)
    net = dl.models.mnist_cnn()
    dl.fit(net, dl.Adam(net.parameters(), 0.002), mnist[0][:10000], epochs=1, progress=False)
    return net


def test_polarity_position_and_transparency_change_nothing(saved, mnist):
    for digit in mnist[1].x[:10, 0]:
        v = np.round(255 * digit).astype(np.uint8)
        expected = read_digit(saved(v))
        assert expected.dtype == np.float32 and dl.align(expected, digit).score > 0.9
        assert np.abs(np.array(ndimage.center_of_mass(expected[0])) - 14).max() < 0.6
        inks = [np.stack([np.full_like(v, shade), v], axis=2) for shade in (0, 255)]
        for variant in 255 - v, (200 - 0.6 * v).astype(np.uint8), np.pad(v, [(0, 92), (0, 172)]), *inks:
            assert dl.align(read_digit(saved(variant)), expected).score > 0.9


def test_a_blank_page(saved):
    shaded = np.linspace(150, 220, 300) + np.random.default_rng(0).normal(0, 5, (200, 300))
    for page in np.full((120, 200), 255), np.zeros((9, 9, 4)), shaded:
        with pytest.raises(ValueError, match="blank"):
            read_digit(saved(page.astype(np.uint8)))


@pytest.mark.parametrize("width", [2, 12, 45])
def test_any_pen_beside_a_hard_shadow_and_a_speck(width, saved, net):
    page = Image.new("L", (900, 700), 230)
    draw = ImageDraw.Draw(page)
    draw.polygon([(0, 0), (380, 0), (250, 700), (0, 700)], 160)
    draw.ellipse((800, 620, 804, 624), 30)
    draw.line([(450, 150), (630, 150), (510, 430)], 40, width)
    assert net(read_digit(saved(page, "page.jpg"))[None]).argmax() == 7


def page(digit, ink=30, ruling=None, slope=0, grid=False, strips=(), box=False):
    paper = Image.new("RGB", (260, 200), (245, 245, 240))
    draw = ImageDraw.Draw(paper)
    for at in range(-40, 300, 31) if ruling else ():
        draw.line([(0, at), (260, at + 260 * slope)], ruling, 2)
        if grid:
            draw.line([(at, 0), (at - 200 * slope, 200)], ruling, 2)
    paper.paste((ink,) * 3, (60, 30), Image.fromarray((255 * digit).astype(np.uint8)).resize((140, 140), Image.BICUBIC))
    for strip in strips:
        draw.rectangle(strip, (20, 20, 20))
    if box:
        draw.rectangle((50, 20, 210, 180), outline="black", width=2)
    return paper


@pytest.mark.parametrize(
    "options",
    [
        {"ruling": (110, 150, 210)},
        {"ruling": (110, 150, 210), "ink": 130, "slope": 0.1},
        {"ruling": (0, 0, 0), "grid": True, "slope": -0.03},
        {"ink": 130, "strips": [(0, 0, 2, 200)]},
        {"box": True},
        {"ink": 130, "strips": [(0, 188, 260, 200), (255, 0, 260, 200)], "ruling": (170, 200, 240)},
    ],
)
def test_lines_and_edges_are_not_ink(options, saved, net, mnist):
    digits = mnist[1][:40]
    x = np.stack([read_digit(saved(page(digit[0], **options), "page.bmp")) for digit in digits.x])
    assert dl.evaluate(net, dl.Dataset(x, digits.y)).accuracy >= dl.evaluate(net, digits).accuracy - 0.051


def test_what_is_not_one_digit_is_refused(saved, mnist):
    same_brightness = Image.new("RGB", (100, 100), (0, 130, 0))
    ImageDraw.Draw(same_brightness).line([(50, 20), (50, 80)], "red", 9)
    two = (255 * np.hstack(mnist[1].x[:2, 0])).astype(np.uint8)
    for picture, message in (
        (same_brightness, "too faint"),
        (page(np.zeros((28, 28)), ruling="blue"), "blank"),
        (two, "more than one"),
    ):
        with pytest.raises(ValueError, match=message):
            read_digit(saved(picture))


@pytest.mark.parametrize("box", [(97, 72, 203, 238), (97, 0, 300, 300), (0, 72, 300, 238)])
def test_a_stroke_along_the_frame_is_ink(box, saved):
    paper = Image.new("L", (300, 300), 240)
    ImageDraw.Draw(paper).line([(200, 75), (100, 75), (100, 235), (200, 235), (200, 160), (100, 160)], 30, 6)
    assert dl.align(read_digit(saved(paper.crop(box))), read_digit(saved(paper))).score > 0.9


def photograph(digit, random):
    """A digit as a phone sees it on paper: enlarged, off-centre, shaded and noisy."""
    side = int(random.integers(80, 200))
    ink = np.asarray(Image.fromarray(digit).resize((side, side), Image.BICUBIC)).clip(0, 1)
    top, left = random.integers(0, 240 - side), random.integers(0, 320 - side)
    ink = np.pad(ink, [(top, 240 - side - top), (left, 320 - side - left)])
    rows, cols = np.indices(ink.shape) / 320 - 0.5
    down, across, vignette = random.uniform(-0.3, 0.3, 3)
    light = 0.7 + down * rows + across * cols - abs(vignette) * (rows**2 + cols**2)
    grey = light * (1 - random.uniform(0.5, 0.9) * ink) + random.normal(0, 0.025, ink.shape)
    return (255 * (grey[..., None] * [1, 0.97, 0.9]).clip(0, 1)).astype(np.uint8)


def test_photos_are_read_nearly_as_well_as_clean_digits(saved, net, mnist):
    clean, random = mnist[1][:200], np.random.default_rng(0)
    x = np.stack([read_digit(saved(photograph(digit[0], random), "photo.jpg", quality=70)) for digit in clean.x])
    assert dl.evaluate(net, dl.data.Dataset(x, clean.y)).accuracy >= dl.evaluate(net, clean).accuracy - 0.03


def test_looks_like_mnist(mnist):
    x = mnist[1].x[:100]
    assert dl.data.looks_like_mnist(x)
    assert not any(map(dl.data.looks_like_mnist, [1 - x, np.roll(x, 3, axis=3), x.repeat(3, axis=1), x + 0.01]))


def test_a_tight_crop_and_a_clear_margin(saved):
    page = Image.new("L", (300, 300), 255)
    ImageDraw.Draw(page).line([(90, 75), (210, 75), (135, 240)], 0, 10)
    expected, canvas = read_digit(saved(page)), Image.new("RGBA", (400, 400))
    canvas.paste(page, (50, 50))
    for picture in page.crop(ImageOps.invert(page).getbbox()), canvas:
        assert dl.align(read_digit(saved(picture)), expected).score > 0.9
