"""The same work on a net of the zoo, in minidl and in its peers. Only the peers' contenders import PyTorch."""

import functools
import io

import numpy as np
import zoo

import minidl as dl
from minidl.engine.cores import thread_count


def steps_in_a_call(case, samples):
    """About a second's worth, as a short epoch is."""
    return 4 if case.shape[-1] == 224 else max(min(10**7 // (8 * samples * np.prod(case.shape).item()), 300), 16)


def _training(make, samples, steps):
    case = make()
    samples = samples or case.batch
    steps = steps or steps_in_a_call(case, samples)
    return *zoo.build(make, steps * samples), samples, steps


def our_step(make, samples=None, device="cpu", plain=False, steps=None):
    """Returns the untrained net's outputs, for the check that the contenders agree."""
    case, x, y, samples, steps = _training(make, samples, steps)
    first, data = dl.predict(case.net.to(device), x[:2]), dl.Dataset(x, y).to(device)
    optimizer = dl.Adam(case.net.parameters())
    options = {"epochs": 1, "batch_size": samples, "loss": getattr(dl, case.loss), "compile": not plain}

    def run():
        dl.fit(case.net, optimizer, data, progress=False, **options)
        return first

    run.steps = steps
    return run


def torch_step(make, samples=None, last=True, fused=True, device="cpu", steps=None):
    import torch
    import twins

    case, x, y, samples, steps = _training(make, samples, steps)
    model, x, y = (each.to(device) for each in (twins.twin(case.net, x), *map(torch.from_numpy, (x, y))))
    model, x, y = twins.channels_last(model, x, y) if last else (model, x, y)
    batches = list(zip(x.split(samples), y.split(samples)))  # ready made, with no shuffling
    optimizer, first = torch.optim.Adam(model.parameters(), fused=fused or None), model.eval()(x[:2]).numpy(force=True)
    loss_of = getattr(torch.nn.functional, "cross_entropy" if case.loss == "softmax_loss" else case.loss)

    def run():
        model.train()
        for x, y in batches:
            optimizer.zero_grad()
            loss = loss_of(model(x), y)
            loss.backward()
            optimizer.step()
        loss.item()
        return first

    run.steps = steps
    return run


def lengths_step(make, varied):
    """Batches of 100 steps on average. If ``varied``, none has a length that has been seen in the last 150."""
    case, x, y = zoo.build(make, 30 * make().batch)
    x, scale = np.concatenate([x, x], axis=-1), case.shape[-1] // 100
    lengths, optimizer = (
        iter(np.resize(dl.rng().permutation(np.arange(25, 176)), 10**6)),
        dl.Adam(case.net.parameters()),
    )

    def crop(x):
        return x[..., : scale * (next(lengths) if varied else 100)]

    def run():
        dl.fit(case.net, optimizer, dl.Dataset(x, y), epochs=1, batch_size=case.batch, augment=crop, progress=False)
        return 1

    run.steps = 30
    return run


def our_predict(make, samples=None):
    case, x, _ = zoo.build(make, samples)
    return functools.partial(dl.predict, case.net, x)


def our_call(make):
    case, x, _ = zoo.build(make, 1)
    return functools.partial(dl.compile(case.net), x)


def torch_predict(make, samples=None, last=True):
    import torch
    import twins

    case, x, _ = zoo.build(make, samples)
    model, x = twins.twin(case.net, x).eval(), torch.from_numpy(x)
    model, x = twins.channels_last(model, x) if last else (model, x)

    def run():
        with torch.inference_mode():
            return model(x).numpy()

    return run


def runtime_predict(runtime, make, samples=None, batch_size=None):
    """On what PyTorch exports, so that our own exporter cannot slow it."""
    import torch
    import twins

    (case, x, _), file = zoo.build(make, samples), io.BytesIO()
    parts = [x[start : start + (batch_size or len(x))] for start in range(0, len(x), batch_size or len(x))]
    torch.onnx.export(twins.twin(case.net, x).eval(), torch.from_numpy(parts[0]), file, dynamo=False, input_names=["x"])
    infer = {"ONNX Runtime": _onnx_runtime, "OpenVINO": _openvino}[runtime](file.getvalue())
    return lambda: np.concatenate([infer(part) for part in parts]) if batch_size else infer(x)


def _onnx_runtime(model):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count()
    session = onnxruntime.InferenceSession(model, options)
    return lambda x: session.run(None, {"x": x})[0]


def _openvino(model):
    import openvino

    core, options = openvino.Core(), {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": thread_count()}
    request = core.compile_model(core.read_model(model), "CPU", options).create_infer_request()
    return lambda x: request.infer([x], share_inputs=True)[0]
