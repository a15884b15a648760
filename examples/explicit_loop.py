"""Train a small CNN on MNIST for one epoch, with the loop written out. Only the plain layers run."""

import minidl as dl

dl.seed(0)
train, test = dl.data.mnist()
net = dl.Sequential(
    dl.Conv(1, 8, 5),
    dl.ReLU(),
    dl.MaxPool(2),
    dl.Flatten(),
    dl.Affine(8 * 12 * 12, 10),
)
optimizer = dl.Adam(net.parameters(), lr=0.003)

for step, (x, labels) in enumerate(train.batches(64, shuffle=True)):
    # Forward: a score for each class, and a cache of whatever backward will need.
    logits, cache = net.forward(x)
    # The loss: how wrong the scores are, and its gradient with respect to them.
    loss, dlogits = dl.softmax_loss(logits, labels)
    # Backward: each layer, from last to first, adds to its parameters' gradients.
    net.backward(dlogits, cache)
    # The step: move each parameter against its gradient, then zero the gradients.
    optimizer.step()
    if step % 100 == 0:
        print(f"step {step}: loss {loss:.3f}")

# Calling the net is forward in eval mode, without the cache.
right = sum((net(x).argmax(axis=1) == labels).sum() for x, labels in test.batches(256))
print(f"test accuracy: {right / len(test):.2%}")
