import pytest

from tests.support.projects import Workspace
from tests.support.servers import find_free_port
from upgrade_pipeline.integrations.webhook import send_notification
from upgrade_pipeline.project import load_project


@pytest.fixture
def project(tmp_path):
    return load_project(
        Workspace(tmp_path, project="bot", notify={"webhook_env": "HOOK"}).config_path
    )


def test_message_is_delivered_with_mentions_escaped(webhook, project):
    assert send_notification(project.config.notify, project.name, "<!channel> a & b")
    assert webhook.messages == ["bot: &lt;!channel&gt; a &amp; b"]


def test_no_message_is_sent_without_configured_webhook(webhook, tmp_path):
    assert send_notification(
        load_project(Workspace(tmp_path).config_path).config.notify, "bot", "news"
    )
    assert not webhook.messages


def test_delivery_failure_warns_without_url(webhook, project, monkeypatch, caplog):
    webhook.status = 403
    assert not send_notification(project.config.notify, project.name, "news")
    for url in (f"http://127.0.0.1:{find_free_port()}/private-path", "private-path", ""):
        monkeypatch.setenv("HOOK", url)
        assert not send_notification(project.config.notify, project.name, "news")
    log_text = caplog.text
    assert log_text.count("warning") == 4
    assert "private-path" not in log_text


def test_personal_data_is_masked(webhook, project):
    send_notification(project.config.notify, "bot", "KeyError: pat@example.com 4111111111111111")
    assert webhook.messages == ["bot: KeyError: [email] [card]"]
