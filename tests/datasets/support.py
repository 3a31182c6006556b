from connectionmind import ReadOptions, read_dataset


def read_file(folder, content, name="log.csv", **options):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_dataset(folder / name, ReadOptions(**options))


def read_items(folder, content, name="items.csv", **options):
    (folder / "interactions.csv").write_text("user,item\nann,1\n")
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_dataset(folder, ReadOptions(**options)).items
