"""Train a small CNN on CIFAR-10, CIFAR-100, or class folders of small colour images."""

import functools
import math
import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # after Muon's products, its idle threads would slow the engine's

import command_line
import numpy as np

import minidl as dl

BATCH = 256


def whitening(images):
    """A fixed layer that makes the 12 numbers of each 2x2 patch uncorrelated, with a variance of 1."""
    patches = dl.im2col(images, 2, stride=2).astype(float)
    variances, directions = np.linalg.eigh(np.cov(patches, rowvar=False))
    filters = (directions / np.sqrt(variances + 1e-3)).T
    filters = np.concatenate([filters, -filters])  # both signs, so that the ReLU after it loses nothing
    conv = dl.AutoConv(3, 24, 2, padding="same")
    conv.load_state_dict({"weight": filters.reshape(24, 3, 2, 2), "bias": -filters @ patches.mean(axis=0)})
    return dl.Frozen(dl.Sequential(conv, dl.ReLU()))


def convolution(channels, filters):
    """Its first filters start by passing their channel on, so the net learns as quickly as a shallow one."""
    conv, first = dl.AutoConv(channels, filters, 3, padding=1, bias=False), np.arange(min(channels, filters))
    conv.weight.value[first] = 0
    conv.weight.value[first, first, 1, 1] = 1
    return conv


def block(channels, filters):
    halve = convolution(channels, filters), dl.MaxPool(2), dl.BatchNorm(filters), dl.SiLU()
    return dl.Sequential(*halve, convolution(filters, filters), dl.BatchNorm(filters), dl.SiLU())


def make_net(images, classes, width):
    return dl.Sequential(
        whitening(images), block(24, width // 4), block(width // 4, width), block(width, width),  # 32x32 to 4x4
        dl.MaxPool(4), dl.Flatten(), dl.Frozen(dl.Scale(width, start=1 / 9)), dl.Affine(width, classes, bias=False),
    )  # fmt: skip


class Muon(dl.Optimizer):
    """Nesterov's momentum. A convolution's step is made nearly orthogonal, so it learns in all directions alike."""

    def __init__(self, groups):
        super().__init__(groups, lr=0, slots=("velocity",))

    def update(self, lr, decay, value, grad, velocity):
        momentum = 0.6 if value.ndim == 4 else 0.85
        velocity *= momentum
        velocity += grad
        step = grad + momentum * velocity
        if value.ndim == 4:
            step = orthogonal(step.reshape(len(step), -1)).reshape(step.shape)
            value *= (len(value) / (value**2).sum()) ** 0.5  # BatchNorm ignores its size, which would only slow it
        value -= lr * step


def orthogonal(matrix):
    """Each round of this Newton-Schulz iteration moves the singular values towards 1."""
    matrix = matrix / ((matrix**2).sum() ** 0.5 + 1e-7)
    for _ in range(3):
        square = matrix @ matrix.T
        matrix = 3.4445 * matrix + (2.0315 * square @ square - 4.775 * square) @ matrix
    return matrix


def make_optimizer(net, steps):
    """BatchNorm's weights stay at 1. Each rate falls in a straight line to 0."""
    filters = [parameter for parameter in net.parameters() if parameter.value.ndim == 4]
    biases = [layer.bias for _, layer in net.sublayers() if isinstance(layer, dl.BatchNorm)]
    rates = (filters, 0.06), (biases, 4), (net[-1].weight, 1)
    return Muon([{"params": each, "lr": lambda step, rate=rate: rate * (1 - step / steps)} for each, rate in rates])


def train(net, data, epochs):
    batches, shift = math.ceil(len(data) / BATCH), dl.data.RandomAffine(shift=2)
    optimizer = make_optimizer(net, epochs * batches)

    def augment(x):
        """Each image is mirrored in every second epoch, which shows both views sooner than tossing a coin does."""
        turns = (255 * x[:, :1, 16:17, 16:17]).round() + optimizer.steps // batches  # a pixel picks odd or even ones
        return shift(np.where(turns % 2 == 1, x[..., ::-1], x))

    loss = functools.partial(dl.softmax_loss, label_smoothing=0.2)
    dl.fit(net, optimizer, data, epochs=epochs, batch_size=BATCH, loss=loss, augment=augment)


def settle(net, data, device):
    """BatchNorm's running statistics trail the weights, and after only a few steps they are far behind."""
    compiled = dl.compile(net)
    for _ in range(50):
        compiled.forward(dl.to_device(data.x[dl.rng().permutation(len(data))[:BATCH]], device))


def read(path, validate):
    parts = dl.data.read_dataset(path, size=32)
    if parts[0] is None or parts[0].y is None or parts[0].x.shape[1] != 3:
        raise ValueError(f"{path} has no training images in colour, with labels")
    if validate or parts[1] is None or parts[1].y is None:  # the test set must have no say in the recipe
        return *parts[0].split(0.1), "validation"
    return *parts, "test"


def main():
    parser = command_line.training_parser(__doc__, epochs=15)
    parser.add_argument("data", help="the unpacked binary version of CIFAR-10 or CIFAR-100, or class folders")
    parser.add_argument("--width", type=int, default=128, choices=(64, 128, 256), help="the most filters (default 128)")
    parser.add_argument("--validate", action="store_true", help="score on a tenth of the training images instead")
    parser.add_argument("--out", metavar="FILE", help="save the model there, as a .safetensors file")
    args = parser.parse_args()
    if args.out and not args.out.endswith(".safetensors"):
        parser.error("--out must be a .safetensors file")
    if args.out:
        dl.storage.check_writable(args.out)
    data, held_out, name = read(args.data, args.validate)

    dl.seed(args.seed)
    order = dl.rng().permutation(len(data))  # since folders are sorted by class
    data = data[order[: args.limit]] if args.limit else data
    net = make_net(data.x[:: math.ceil(len(data) / 2000)], len(data.classes), args.width).to(args.device)
    with dl.engine.switched_off(args.plain):
        print(f"{dl.compile(net).summary((3, 32, 32), batch_size=BATCH)}\ntraining on {len(data):,} images")
        train(net, data, args.epochs)
        settle(net, data, args.device)
        if args.out:
            dl.save(net, args.out, input_shape=(3, 32, 32))
        logits, labels = dl.predict(net, held_out), held_out.numbered_as(data.classes).y
        mirrored = dl.predict(net, held_out.x[..., ::-1])
        both, alone = (np.mean(each.argmax(axis=1) == labels) for each in (logits + mirrored, logits))
        print(f"{name} accuracy: {both:.2%} from each image and its mirror image, {alone:.2%} from the image alone")


if __name__ == "__main__":
    command_line.run(main)
