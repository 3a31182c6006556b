def test_check_shows_how_the_data_was_understood(cli, tmp_path):
    (tmp_path / "ratings.csv").write_text(
        "1;7;0;2024-03-25;x\n2;7;0;2024-03-26;y\n2;8;3;2024-03-27;z\n2;9;9;;z\n"
    )
    (tmp_path / "items.csv").write_text("item,title\n7,\x1b[31mTide\n")
    (tmp_path / "notes.md").touch()
    status, out, _ = cli(
        "check", tmp_path, "--column", "user=1", "--column", "item=2", "--column", "rating=3"
    )
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert status == 0 and "\x1b" not in out
    assert {
        "timed",
        "ratings.csv: columns not used: 5",
        "files not used: notes.md",
        "read: user=1 item=2 time=4 rating=3",
        "2 8 2024-03-27 00:00:00 3.0 dislike",
    } <= set(lines)


def test_the_options_that_settle_a_file_reach_the_reader(cli, tmp_path):
    (tmp_path / "log.txt").write_bytes("user:item:rating\nann:苹果:0\nann:b:4\n".encode("gbk"))
    status, out, _ = cli(
        "check", tmp_path / "log.txt", "--encoding", "gbk", "--separator", ":", "--unrated", "none"
    )
    assert status == 0 and "ann 苹果 0.0 dislike" in " ".join(out.split())
