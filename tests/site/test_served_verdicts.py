import json

import numpy as np
from client import ask, form
from new_sites import fill_in, sideways, write_site
from PIL import Image, ImageFilter
from serving_here import running

import tailmean


def blurred(pixels):
    return np.asarray(Image.fromarray(sideways(pixels)).filter(ImageFilter.GaussianBlur(1.5)))


def uploads(folder):
    files = sorted(folder.glob("*/*"), key=lambda file: (file.name, file))
    return [(file.name, file.read_bytes()) for file in files]


def test_the_server_gives_the_audit_to_a_batch_only_if_that_is_close(model, tmp_path):
    site = write_site(tmp_path / "site", range(200, 300), sideways)
    tailmean.predict(model, site, tmp_path / "a.csv", to_label=18, audit=40)
    adapted = tailmean.adapt(model, fill_in(tmp_path / "a.csv"), tmp_path / "model")
    usual = uploads(write_site(tmp_path / "usual", range(400, 500), sideways))
    unusual = uploads(write_site(tmp_path / "unusual", range(500, 514), blurred))

    def on_the_page(images):
        answers = [ask(port, "/page/answer", form(each))[1] for each in images]
        batch = {"model": answers[0]["model"], "images": [each["evidence"] for each in answers]}
        headers = {"Content-Type": "application/json"}
        return ask(port, "/page/verdict", json.dumps(batch).encode(), **headers)[1]

    with running(tailmean.load(adapted["out"])) as port:
        few, health = on_the_page(usual[:24]), ask(port, "/health")[1]
        assert (health["drift"]["drifted"], health["estimate_reliable"]) == (False, False)
        assert health["estimated_accuracy"] is None

        many, health = on_the_page(usual), ask(port, "/health")[1]
        assert (many["estimate_reliable"], health["estimate_reliable"]) == (True, True)
        assert health["estimated_accuracy"] == adapted["after"]["accuracy"]

        changed = on_the_page(unusual)
        assert "blurred" in changed["sentences"][0]
    for verdict in (few, changed):
        said = " ".join(verdict["sentences"])
        assert not verdict["estimate_reliable"]
        assert "The accuracy on these images is unknown" in said
        assert f"On {health['audit']['date']} the audited accuracy" in said
