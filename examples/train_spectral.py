"""Train a net that stays in the frequency domain on MNIST, or one of two others by the same recipe."""

import command_line
from train_mnist_best import options, train_and_score

import minidl as dl


def dense_net():
    """About as many parameters as the spectral net, and no transform."""
    return dl.Sequential(
        dl.Flatten(), dl.Affine(784, 740), dl.ReLU(),
        dl.Affine(740, 256, bias=False), dl.BatchNorm(256), dl.ReLU(), dl.Affine(256, 10),
    )  # fmt: skip


NETS = {"spectral": dl.models.spectral_cnn, "dense": dense_net, "mnist_cnn": dl.models.mnist_cnn}


def main():
    parser = options(__doc__)
    parser.add_argument("--net", choices=NETS, default="spectral", help="default spectral")
    args = parser.parse_args()
    train_and_score(args, NETS[args.net], dl.Adam, 0.005, dl.data.RandomAffine(degrees=8, shift=1, scale=0.08))


if __name__ == "__main__":
    command_line.run(main)
