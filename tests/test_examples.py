import io
import re
import runpy
import sys

import numpy as np
import pytest
from helpers import ROOT, calls, close, same_state
from PIL import Image
from pretrained import smooth_photo, two_layers

import minidl as dl
from minidl.training.metrics import Record


def accuracy(lines):
    words, _, figure = lines[-1].partition(": ")
    assert words == "test accuracy" and figure[-4] == "." and figure[-1] == "%"
    return float(figure[:-1])


def png(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((255 * pixels).astype(np.uint8)).save(path)


@pytest.mark.parametrize(
    "command",
    [
        "train_mnist.py --epochs 2 --conv fft --batch-size 32 --lr 0.002",
        "train_mnist_best.py --epochs 4",
        "train_spectral.py --epochs 2",
        "train_spectral.py --epochs 2 --net dense",
        "custom_layer.py",
        "explicit_loop.py",
    ],
)
def test_training_examples(command, run):
    assert accuracy(run(command)) > 50


@pytest.mark.parametrize(
    "example", ["train_mnist.py", "train_mnist.py --conv fft", "train_mnist_best.py", "train_spectral.py"]
)
def test_plain_runs_none_of_the_engines_maths(example, run):
    lines = []
    files = {file for file, _ in calls(lambda: lines.extend(run(f"{example} --plain --epochs 1 --limit 64")))}
    assert "layers/affine.py" in files and [file for file in files if "engine/cpu" in file] == []
    assert "plain" in "".join(lines) and "engine" not in "".join(lines)


@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 9, 14)])
def test_the_tutorials_net_is_mnist_cnn(shape, run):
    net = runpy.run_path(str(ROOT / "examples" / "train_mnist.py"))["make_net"](dl.FFTConv, shape, 7)
    dl.seed(0)
    twin = dl.models.mnist_cnn(dl.FFTConv, 7, input_shape=shape)
    assert repr(net) == repr(twin) and same_state(net.state_dict(), twin.state_dict())


@pytest.mark.parametrize("example", ["train_mnist_best.py", "train_spectral.py"])
def test_validating_does_not_report_a_test_accuracy(example, run):
    assert run(f"{example} --validate --epochs 1 --limit 64")[-1].startswith("validation accuracy: ")


def test_train_save_resume_and_predict(run, mnist, tmp_path, device):
    command = f"train_mnist.py --device {device} --out run --checkpoint --batch-size 32"
    run(f"{command} --epochs 1")
    lines = run(f"{command} --epochs 3")
    assert [line[:8] for line in lines if line.startswith("epoch")] == ["epoch 2:", "epoch 3:"]
    assert device in lines[0] and Image.open("run/curves.png").width > 500
    for other in "--lr 0.01", "--seed 1", "--limit 100", "--conv fft", "--batch-size 8":
        with pytest.raises(SystemExit, match="from a different"):
            run(f"{command} --epochs 3 {other}")

    png(tmp_path / "seven.png", np.pad(1 - mnist[1].x[0, 0].repeat(4, 0).repeat(4, 1), (0, 90), constant_values=1))
    assert run("predict.py run/model.safetensors seven.png --picture seen.png")[0].startswith("seven.png: 7 (")
    assert (tmp_path / "seen.png").exists()
    np.savetxt("test.csv", (255 * mnist[1].x[:3]).reshape(3, -1), "%d", ",")
    run("predict.py run/checkpoint.safetensors test.csv")
    assert (tmp_path / "test-predictions.csv").read_text() == "ImageId,Label\n1,7\n2,2\n3,1\n"
    with pytest.raises(SystemExit, match="not a file of predictions"):
        run("predict.py run/model.safetensors test.csv --out test.csv")
    with pytest.raises(SystemExit, match="no training images with labels"):
        run("train_mnist.py --data test.csv")


def test_predict_with_an_output_that_has_no_name(run, tmp_path, capsys):
    net = dl.Sequential(dl.Flatten(), dl.Affine(4, 3))
    net.classes, net[1].bias.value[2] = ["a", "b"], 99  # fit leaves spare outputs without names
    dl.save(net, "model", input_shape=(1, 2, 2))
    png(tmp_path / "a.png", np.zeros((2, 2)))
    assert run("predict.py model a.png") == ["a.png: 2 (100.0%)"]
    with pytest.raises(SystemExit):
        run("predict.py model rows.csv --picture seen.png")
    assert "--picture needs image files" in capsys.readouterr().err
    for _ in range(2):
        run("predict.py model a.png --picture seen.png")
    with pytest.raises(SystemExit):
        run("predict.py model --picture a.png seen.png")  # as if it were a switch
    assert "a.png exists and is not an earlier plot" in capsys.readouterr().err


def test_a_model_of_photos_gets_no_digit_clean_up(run, tmp_path):
    random = np.random.default_rng(0)
    for i in range(40):
        png(tmp_path / "photos" / ["red", "green"][i % 2] / f"{i}.png", random.random((10, 14, 3)) * np.eye(3)[i % 2])
    lines = run("train_mnist.py --data photos --out run --batch-size 8")
    assert "held out as one" in lines[0] and accuracy(lines) == 100
    png(tmp_path / "plain.png", np.ones((50, 50, 3)) * [0, 0.5, 0])
    assert run("predict.py run/model.safetensors plain.png")[0].startswith("plain.png: green")


@pytest.mark.parametrize(
    "option", ["--epochs 0", "--lr nan", "--seed -1", "--conv x", "--device gpu", "--data missing"]
)
def test_a_bad_option_gives_a_message(option, run, capsys):
    with pytest.raises(SystemExit) as stop:
        run(f"train_mnist.py {option}")
    assert option.split()[1] in f"{stop.value.code} {capsys.readouterr().err}"


def test_ctrl_c_gives_a_message(run, monkeypatch, capsys):
    def interrupt(self):
        raise KeyboardInterrupt

    monkeypatch.setattr(dl.Adam, "step", interrupt)
    with pytest.raises(SystemExit, match="130"):
        run("train_mnist.py")
    assert "interrupted" in capsys.readouterr().err


def test_match_template(run, tmp_path):
    places = {line.partition(":")[0] for line in run("match_template.py")}
    assert places == {"row 28, column 56", "row 112, column 308", "row 280, column 168", "wrote matches.png"}
    image = np.random.default_rng(0).random((40, 50, 3))
    png(tmp_path / "image.png", image)
    png(tmp_path / "part.png", image[5:15, 20:32])
    assert run("match_template.py image.png part.png")[0] == "row 5, column 20: score 1.000"
    with pytest.raises(SystemExit, match="larger than the image"):
        run("match_template.py part.png image.png")
    with pytest.raises(SystemExit, match="not an image"):
        run(f"match_template.py image.png {__file__}")


@pytest.mark.parametrize("shaded", [False, True])
def test_a_transparent_template_is_found_in_a_dark_scene(shaded, run, tmp_path):
    rows, cols = np.indices((24, 24))
    opacity = (4 - abs(np.hypot(rows - 11.5, cols - 11.5) - 7)).clip(0, 2)[..., None] / 2  # a ring with soft edges
    colour = np.ones((24, 24, 3)) - shaded * rows[..., None] / 60
    scene = 0.4 * np.random.default_rng(0).random((80, 100, 3))
    scene[5:35, 5:35] = 1  # light, but not the ring
    scene[40:64, 60:84] += opacity * (colour - scene[40:64, 60:84])
    png(tmp_path / "scene.png", scene)
    png(tmp_path / "mark.png", np.dstack([colour, opacity]))
    assert [line[:17] for line in run("match_template.py scene.png mark.png")[:-1]] == ["row 40, column 60"]


def test_the_options_that_settle_a_table(run, mnist, tmp_path):
    header, pixels = ",".join(f"p{i}" for i in range(784)), (16 * mnist[0].x[:600]).round().reshape(600, -1)
    np.savetxt("a.csv", np.c_[pixels, mnist[0].y[:600]], "%d", ",", header=f"{header},Ziffer", comments="")
    for options, message in ("", "--label: 'Ziffer'"), ("--label Ziffer", "--white"):
        with pytest.raises(SystemExit, match=message):
            run(f"train_mnist.py --data a.csv {options}")
    assert accuracy(run("train_mnist.py --data a.csv --label Ziffer --white 16 --epochs 3 --out run")) > 60
    run("predict.py run/model.safetensors a.csv --label Ziffer")
    assert np.mean(np.loadtxt("a-predictions.csv", int, delimiter=",", skiprows=1)[:, 1] == mnist[0].y[:600]) > 0.6


def test_a_name_that_the_console_cannot_show(run, tmp_path, monkeypatch):
    dl.save(dl.Sequential(dl.Flatten(), dl.Affine(4, 2)), "model", classes=["猫", "猫"], input_shape=(1, 2, 2))
    png(tmp_path / "a.png", np.zeros((2, 2)))
    monkeypatch.setattr(sys, "stdout", console := io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    run("predict.py model a.png")
    assert console.buffer.getvalue().startswith(rb"a.png: \u732b (")


def test_reproduce_paper(run, tmp_path):
    run("reproduce_paper.py --quick --out paper")
    assert {path.name for path in (tmp_path / "paper").iterdir()} == {"curves.png", "kernel_size.png", "results.md"}
    assert "| Seven layers, k = 50 | 2.113 s | 1.562 s |" in (tmp_path / "paper" / "results.md").read_text()


def test_plots_show_the_numbers(mnist):
    net = dl.models.mnist_cnn()
    records = dl.fit(net, dl.Adam(net.parameters()), mnist[0][:64], mnist[1][:50], epochs=2, progress=False)
    lines = dl.plots.curves({"a": records, "b": records[:1]}).axes[0].lines
    close(lines[1].get_ydata(), [record.val_loss for record in records])
    assert len(lines) == 4
    matrix, *mistakes = dl.plots.confusion(net, mnist[1][:50], mistakes=5).axes
    counts = np.expm1(matrix.images[0].get_array())
    close([counts.sum(), counts.trace()], [50, 50 * records[-1].val_accuracy])
    assert len(mistakes) == 5
    shown = dl.plots.filters(net[0]).axes[3].images[0].get_array()
    assert np.corrcoef(shown.ravel(), net[0].weight.value[3].ravel())[0, 1] == pytest.approx(1)


def test_long_titles_stay_over_their_own_images():
    figure = dl.plots.images(np.zeros((5, 1, 8, 8)), ["Screenshot 2024-02-29 at 18.30.15.png\n7 (99.9%)"] * 5)
    figure.draw_without_rendering()
    for axes in figure.axes:
        assert axes.title.get_window_extent().width <= axes.get_window_extent().width


@pytest.mark.parametrize("accuracies", [[1], [0.999, 0.9998]])
def test_accuracy_ticks_differ_and_end_at_100(accuracies):
    figure = dl.plots.curves([Record(i + 1, 0.1, accuracy, None, None, 1) for i, accuracy in enumerate(accuracies)])
    figure.draw_without_rendering()
    ticks = [float(text[:-1]) for label in figure.axes[1].get_yticklabels() if (text := label.get_text())]
    assert len(set(ticks)) == len(ticks) > 2 and max(ticks) <= 100


def test_a_table_keeps_the_scale_of_training_and_its_names_stay_text(run, tmp_path):
    names, header = ["=1+1", "+44", "@SUM(A1)", "-1"], ",".join(f"pixel{i}" for i in range(16))
    pixels = np.kron(np.eye(4), np.ones(4)) * 255
    rows = [f"{names[i % 4]},{','.join(map(str, pixels[i % 4]))}" for i in range(200)]
    (tmp_path / "a.csv").write_text("\n".join([f"label,{header}", *rows]))
    run("train_mnist.py --data a.csv --epochs 8 --lr 0.003 --out run")

    def predicted(values):
        np.savetxt("b.csv", values, "%g", ",", header=header, comments="")
        run("predict.py run/model.safetensors b.csv")
        return [line.split(",")[1] for line in (tmp_path / "b-predictions.csv").read_text().splitlines()[1:]]

    assert predicted(pixels) == ["'=1+1", "'+44", "'@SUM(A1)", "-1"]
    assert predicted(pixels / 255) == predicted(np.r_[pixels / 255, pixels])[:4]
    with pytest.raises(SystemExit, match="--white"):
        predicted(pixels / 300)


def test_predict_prepares_a_photo_as_the_saved_model_says(run, tmp_path):
    net = dl.Sequential(dl.Flatten(), dl.Affine(3 * 8 * 8, 2))
    dl.save(dl.models.for_photos(net, 8, crop=0.5), "model", classes=["no", "yes"])
    smooth_photo(tmp_path / "a.png", 30, 50)
    x = dl.data.read_photo("a.png", 8, crop=0.5).T
    chances = dl.softmax(net(((x - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).T[None]))[0]
    assert run("predict.py model a.png") == [f"a.png: {['no', 'yes'][chances.argmax()]} ({chances.max():.1%})"]


def test_finetune_says_how_to_get_the_weights(run, tmp_path, monkeypatch):
    class Hub:
        def hf_hub_download(*_):
            raise LookupError

    (tmp_path / "pets").mkdir()
    dl.save(two_layers(), "other")
    for hub, options, message in [
        (None, "", r"pip install .*pretrained"),
        (Hub, "", "Check the network"),
        (None, "--weights other", "(?s)conv1.weight.*stem.*must be a ResNet-18"),
        (None, "--weights absent", "No such file"),
    ]:
        monkeypatch.setitem(sys.modules, "huggingface_hub", hub)
        with pytest.raises(SystemExit, match=message) as error:
            run(f"finetune.py pets {options}")
        assert "--weights FILE" in str(error.value)


@pytest.mark.parametrize("options", ["", "--whole --epochs 1"])
def test_finetune_and_predict(options, photos, run, tmp_path):
    random = np.random.default_rng(0)
    for name, path in photos.items():
        (tmp_path / "things" / name).mkdir(parents=True)
        for i, (left, top) in enumerate(random.integers(90, size=(10, 2))):
            Image.open(path).crop((left, top, left + 330, top + 210)).save(tmp_path / "things" / name / f"{i}.jpg")
    assert run(f"finetune.py things {options}")[-1] == "held-out accuracy: 100.00%"
    assert run("predict.py things-model.safetensors coffee.png")[0].startswith("coffee.png: coffee (")


def test_a_spoilt_file_is_named_and_the_rest_go_on(run, tmp_path, monkeypatch, capsys):
    def small(classes=3):
        return dl.Sequential(conv=dl.Conv(3, 512, 1, stride=100), pool=dl.GlobalAvgPool(), fc=dl.Affine(512, classes))

    for i in range(10):
        smooth_photo(tmp_path / "pets" / ["red", "blue"][i % 2] / f"{i}.jpg", 40, 50, [(1, 0, 0), (0, 0, 1)][i % 2], i)
    (tmp_path / "pets" / "red" / "empty.jpg").touch()
    monkeypatch.setattr(dl.models, "resnet18", small)
    dl.save(small(), "weights")
    with pytest.warns(UserWarning, match=r"left out .*empty.jpg"):
        assert run("finetune.py pets --weights weights --whole --epochs 1 --plain")[-1] == "held-out accuracy: 100.00%"
    with pytest.raises(SystemExit, match=r"1 file.*\n.*empty.jpg"):
        run("predict.py pets-model.safetensors pets/red")
    assert capsys.readouterr().out.count(": red (") == 5


def test_the_notebook(tmp_path):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    notebook = nbformat.read(ROOT / "examples" / "first_hour.ipynb", 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    outputs = [output for cell in nbclient.execute(notebook, tmp_path).cells for output in cell.get("outputs", [])]
    text = "".join(output.get("text") or output.data["text/plain"] for output in outputs)
    assert sum("image/png" in output.get("data", ()) for output in outputs) == 5
    assert float(re.search(r"largest difference: (\S+)", text)[1]) < 1e-5
    assert text.index("Swish: ") < text.index("gradcheck passed for Swish")
    assert float(re.search(r"test accuracy: (\S+)%", text)[1]) > 98
