"""Backups of a folder that is being written to."""

from concurrent.futures import ThreadPoolExecutor

from connectionmind import DeleteUser, Feedback, Interaction, Recommender


def test_each_backup_of_a_live_folder_opens_and_holds_all_that_was_acknowledged(
    own_model, tmp_path, cli
):
    answer = own_model.recommend("member-5")
    own_model.post_feedback(Feedback(type="click", answer=answer.id, position=1, user="member-5"))
    acknowledged = []

    def keep_writing():
        for number in range(10, 30):
            own_model.post(
                Interaction(user=f"late-{number}", item="film-9"),
                DeleteUser(user=f"member-{number}"),
            )
            acknowledged.append(number)
            if number == 20:
                own_model.refresh()

    backups = {}
    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(keep_writing)
        while not writer.done() or len(backups) < 2:
            folder = tmp_path / f"backup-{len(backups)}"
            backups[folder] = list(acknowledged)
            assert cli("backup", tmp_path / "model", "--out", folder)[0] == 0
        writer.result()
    for folder, numbers in list(backups.items())[:: max(len(backups) // 8, 1)]:
        restored = Recommender.load(folder)
        assert all(f"user:late-{number}" in restored.graph.nodes for number in numbers)
        assert all(f"user:member-{number}" in restored.removed for number in numbers)
        assert (
            restored.click_through().to_frame()["clicks"].sum() == 1
            and restored.recommend("member-5").items
        )
    assert "already exists" in cli("backup", tmp_path / "model", "--out", folder)[2]
