import numpy as np

import lanewise as lw
from support.gpu_checks import copies  # noqa: F401
from support.language_models import distance, random_model, write_folder


def test_a_language_model_keeps_its_weights_and_cache_on_the_device(hardware, tmp_path, copies):  # noqa: F811
    folder = write_folder(tmp_path, *random_model(num_hidden_layers=1))
    settings = {"bits": 4, "context": 32, "cache_dtype": np.float32, "precision": "highest"}
    ours, theirs = (
        lw.llm.load(folder, target=target, **settings).session()
        for target in (hardware.name, "host")
    )
    for tokens in ([5, 9, 200], [7]):
        assert distance(ours.feed(tokens), theirs.feed(tokens)) < 1e-4
    made = copies(hardware.device)
    logits = ours.feed([8])
    assert distance(logits, theirs.feed([8])) < 1e-4
    assert not made["keep"] and sum(made["upload"]) == 16
    assert 0 <= sum(made["download"]) - logits.nbytes <= 512
