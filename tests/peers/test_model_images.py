"""The form of images in requests. The stand-in checks each request against the SDKs' types."""

import base64
import json

import pytest
from model_stand_in import ENDPOINTS, PROVIDERS, StandIn, Turn, error, script

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"
SHOW = f"display({base64.b64decode(PNG)!r})"
every_protocol = pytest.mark.parametrize("endpoint", ENDPOINTS)


def images_in(body):
    return json.dumps(body).count(PNG)


@every_protocol
def test_a_scripts_images_reach_the_model_after_all_results(endpoint):
    calls = script(SHOW).calls + script("1 / 0").calls
    with StandIn(Turn(calls=calls), Turn("A red dot.")) as model:
        assert model.ask(endpoint)["answer"] == "A red dot."
        assert model.ask(endpoint, "--resume=last")["answer"] == "A red dot."
    assert [images_in(body) for body in model.bodies] == [0, 1, 1]
    if endpoint == "chat/completions":
        roles = [message["role"] for message in model.bodies[1]["messages"]]
        assert roles[2:] == ["assistant", "tool", "tool", "user"]
    else:
        assert images_in(model.results[0]) == 1


@every_protocol
def test_the_vision_model_of_the_config_describes_what_the_main_one_refuses(endpoint, home):
    def blind(body):
        return error(400, "Image input is not supported.") if images_in(body) else Turn("Red.")

    with StandIn(Turn("A red dot.")) as vision, StandIn(script(SHOW), blind) as model:
        table = f"provider = '{PROVIDERS[endpoint]}'\nmodel = 'eye'\nbase_url = '{vision.url}'"
        (home / "config.toml").write_text(f"[auxiliary.vision]\n{table}")
        assert model.ask(endpoint)["answer"] == "Red."
        assert model.ask(endpoint, "--resume=last")["answer"] == "Red."
    # This request has the form that an image from the user has.
    assert [images_in(body) for body in vision.bodies] == [1]
    assert [images_in(body) for body in model.bodies] == [0, 1, 0, 0]
    assert "> A red dot." in model.results[0]
