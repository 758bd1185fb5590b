import json

import pytest

from tests.support.github import serve_github
from tests.support.projects import Workspace, build_doubling_cases
from tests.support.provider import Fault, ProviderServer
from upgrade_pipeline.config.schema.service import Schedule
from upgrade_pipeline.domain.report import Report
from upgrade_pipeline.model_watch import attempts
from upgrade_pipeline.model_watch.listing import should_compare_model
from upgrade_pipeline.model_watch.proposal import propose_model
from upgrade_pipeline.project import load_project

pytestmark = pytest.mark.slow


@pytest.fixture
def provider():
    with ProviderServer(models=["old", "new"], page_size=2) as server:
        yield server


@pytest.fixture
def notifications(monkeypatch):
    messages = []
    monkeypatch.setattr(
        attempts, "send_notification", lambda _settings, _name, text: messages.append(text) or True
    )
    return messages


def create_watched_workspace(tmp_path, provider, name="anthropic", **schedule_options):
    schedule = {"provider": name, "base_url": provider.get_base_url(name), **schedule_options}
    workspace = Workspace(tmp_path, schedule=schedule, repeats=1)
    first_poll = workspace.run_command("scheduled", "--json")
    assert (first_poll.code, first_poll.json["first_run"], first_poll.json["compared"]) == (
        0,
        True,
        [],
    )
    return workspace


def run_scheduled_comparisons(workspace):
    results = workspace.run_command("scheduled", "--json").json["compared"]
    return [(result["model"], result["verdict"]) for result in results]


@pytest.mark.parametrize("name", ["anthropic", "openai"])
def test_new_model_on_second_page_is_compared_once(
    tmp_path, provider, name, notifications, monkeypatch
):
    workspace = create_watched_workspace(tmp_path, provider, name, exclude=["*-preview"])
    config = workspace.config_path.read_text()
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary.md"))
    provider.models += ["text-embedding-9", "wrong-2", "next-preview"]

    assert run_scheduled_comparisons(workspace) == [("wrong-2", "dont_ship")]
    assert run_scheduled_comparisons(workspace) == []
    assert [text.split(".")[0] for text in notifications] == ["New model wrong-2: Don't ship"]
    assert "wrong-2: Don't ship" in (tmp_path / "summary.md").read_text()
    assert workspace.config_path.read_text() == config


def test_failed_comparison_is_retried(tmp_path, provider):
    workspace = create_watched_workspace(tmp_path, provider)
    provider.models.append("wrong-2")
    workspace.update_config(dataset="absent.jsonl")
    failed = workspace.run_command("scheduled")
    assert failed.code == 3
    assert "absent.jsonl" in failed.out
    workspace.update_config(dataset="cases.jsonl")
    assert run_scheduled_comparisons(workspace) == [("wrong-2", "dont_ship")]


def test_retries_are_bounded(tmp_path, provider, notifications):
    workspace = create_watched_workspace(tmp_path, provider)
    provider.models.append("newest")
    workspace.update_config(dataset="absent.jsonl")
    assert [len(run_scheduled_comparisons(workspace)) for _ in range(4)] == [1, 1, 1, 0]
    assert len(notifications) == 1


@pytest.mark.parametrize("cap", [{"max_calls": 20}, {"max_spend": 0.002}])
def test_retry_does_not_reset_spend_or_call_cap(tmp_path, provider, cap):
    workspace = create_watched_workspace(tmp_path, provider, **cap)
    workspace.write_file("pricing.yaml", "old: {input: 1, output: 0}")  # The new model is unpriced.
    provider.models.append("newest")
    assert run_scheduled_comparisons(workspace) == [("newest", "incomplete")]
    assert run_scheduled_comparisons(workspace) == []
    assert 0 < len(workspace.drain_call_log()) <= 20


def test_failed_listing_does_not_count_as_first_poll(tmp_path, provider):
    workspace = Workspace(tmp_path, schedule={"base_url": provider.url})
    provider.models = Fault(503)
    outcome = workspace.run_command("scheduled", "--json")
    assert (outcome.code, outcome.out) == (3, "")
    provider.models = ["old"]
    assert workspace.run_command("scheduled", "--json").json["first_run"]


def test_changed_provider_starts_with_first_poll(tmp_path, provider):
    create_watched_workspace(tmp_path, provider, "anthropic")
    provider.models = ["unrelated"]
    assert not create_watched_workspace(tmp_path, provider, "openai").drain_call_log()


def test_retiring_baseline_or_judge_is_always_reported_and_notified_once(
    tmp_path, provider, notifications
):
    workspace = create_watched_workspace(tmp_path, provider)
    workspace.update_config(judge={"model": "judge-20260101", "base_url": provider.url})
    provider.models = [
        {"id": "old", "retires_at": "2030-05-01T00:00:00Z"},
        {"id": "judge-20260101", "lifecycle": "deprecated"},
    ]
    workspace.update_config(schedule=workspace.config["schedule"] | {"exclude": ["judge-*"]})
    for _ in range(2):
        retiring = workspace.run_command("scheduled", "--json").json["retiring"]
        assert [model["role"] for model in retiring] == ["baseline", "judge"]
    assert notifications == [
        "The baseline model old retires on 2030-05-01.",
        "The judge model judge-20260101 is deprecated.",
    ]


def test_missing_schedule_error_names_config_key(tmp_path):
    outcome = Workspace(tmp_path).run_command("scheduled")
    assert outcome.code == 2
    assert "schedule" in outcome.err


def test_real_listings_are_filtered_to_chat_models(shared_data):
    listing_paths = (shared_data / "formats" / "v1_models").glob("*.json")
    listed_ids = {
        model["id"] for path in listing_paths for model in json.loads(path.read_text())["data"]
    }
    chat_models = {
        *("gpt-5.4-mini", "gpt-4-vision-preview", "o3", "openai/gpt-oss-20b", "gpt-3.5-turbo"),
        *("llama3.2:3b-instruct-fp16", "models/gemini-2.5-pro", "models/gemma-3-27b-it"),
    }
    non_chat_models = {
        *("text-embedding-3-large", "whisper-1", "tts-1-hd", "dall-e-3", "gpt-image-1", "sora-2"),
        *("gpt-realtime", "omni-moderation-latest", "davinci-002", "gpt-3.5-turbo-instruct"),
        *("text-search-ada-doc-001", "gpt-5-pro", "all-minilm:l6-v2", "nomic-embed-text:latest"),
        *("models/veo-3.0-generate-001", "models/imagen-4.0-generate-001", "models/aqa"),
    }
    assert chat_models | non_chat_models <= listed_ids
    assert {
        model for model in chat_models | non_chat_models if should_compare_model(model, Schedule())
    } == chat_models


def test_exact_include_id_overrides_non_chat_filter():
    schedule = Schedule(include=["gpt-*", "live-chat-2"])
    names = ["live-chat-2", "gpt-6", "gpt-image-2", "o9"]
    assert [name for name in names if should_compare_model(name, schedule)] == [
        "live-chat-2",
        "gpt-6",
    ]


def test_stored_state_loads_and_newer_or_corrupt_state_is_rejected(tmp_path, provider):
    workspace = create_watched_workspace(tmp_path, provider)
    (path,) = tmp_path.glob(".upgrade-pipeline/model_watch/*.json")
    for text, expected_message in (
        ('{"schema_version": 99, "seen": 1}', "version 99"),
        ("{", "only record"),
    ):
        path.write_text(text)
        assert expected_message in workspace.run_command("scheduled").err
    provider.models.append("wrong-2")
    due = {"wrong-2": {"model": "wrong-2", "number": 2, "spent_usd": 0.5, "calls": 4}}
    stored = {"schema_version": 1, "seen": provider.models, "due": due, "warned": []}
    path.write_text(json.dumps(stored, indent=2))
    assert run_scheduled_comparisons(workspace) == [("wrong-2", "dont_ship")]


def test_one_model_under_several_ids_is_compared_once(tmp_path, provider):
    workspace = create_watched_workspace(tmp_path, provider, "openai")
    provider.models += ["gpt-7", "gpt-7-2027-01-05", "ft:gpt-7:acme::a1:ckpt-step-9", "gpt-7-cyber"]
    assert [model for model, _ in run_scheduled_comparisons(workspace)] == ["gpt-7-2027-01-05"]


def test_unlisted_baseline_is_reported_as_retiring(tmp_path, provider, notifications):
    workspace = create_watched_workspace(tmp_path, provider)
    provider.models = ["new"]
    (retiring,) = workspace.run_command("scheduled", "--json").json["retiring"]
    assert (retiring["model"], len(notifications)) == ("old", 1)


def test_undelivered_result_is_sent_at_the_next_poll(tmp_path, provider, webhook):
    workspace = create_watched_workspace(tmp_path, provider)
    workspace.update_config(notify={"webhook_env": "HOOK"})
    provider.models.append("newer")
    for status in (500, 200, 200):
        webhook.status = status
        workspace.run_command("scheduled")
    assert ["New model newer" in message for message in webhook.messages] == [True, True]


def test_new_models_share_one_comparison_and_the_safe_one_gets_one_pull_request(
    tmp_path, provider, monkeypatch
):
    workspace = create_watched_workspace(tmp_path, provider, pull_request=True)
    workspace.write_cases(build_doubling_cases(240))
    config = workspace.config_path.read_text()
    provider.models += ["wrong-2", "newest"]
    with serve_github("token") as github:
        github.files["main"]["config.yaml"] = config
        environment = {"TOKEN": "token", "REPOSITORY": "acme/bot", "API_URL": github.url}
        for name, value in environment.items():
            monkeypatch.setenv(f"GITHUB_{name}", value)
        safe, blocked = workspace.run_command("scheduled", "--json").json["compared"]
        assert run_scheduled_comparisons(workspace) == []
        report = Report.model_validate(workspace.run_command("report", "--json").json)
        assert (
            propose_model(load_project(workspace.config_path), report) == safe["pull_request_url"]
        )
    assert (safe["verdict"], blocked["verdict"]) == ("ship", "dont_ship")
    assert safe["comparison_id"] == blocked["comparison_id"]
    (pull_request,) = github.pull_requests
    assert pull_request["body"].startswith("✅ **Ship:** Choose newest")
    proposed = github.files[pull_request["head"]]["config.yaml"]
    assert proposed == config.replace("model: new", 'model: "newest"')
    assert github.files["main"]["config.yaml"] == workspace.config_path.read_text() == config


def test_inconclusive_model_gets_no_pull_request(tmp_path, provider):
    workspace = create_watched_workspace(tmp_path, provider, pull_request=True)
    provider.models.append("newest")
    (result,) = workspace.run_command("scheduled", "--json").json["compared"]
    assert "Inconclusive" in result["message"]
    assert "pull request" not in result["message"].lower()
