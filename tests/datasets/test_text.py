import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from connectionmind.datasets.files import read_text
from connectionmind.errors import DataError
from tests.datasets.support import read_file, read_items

PLAIN_ROWS = "1,Plain\n" * 30_000


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("item", ["€10", "Café", "Größe", "“Ação”", "it\u2019s \u2013 x"])
def test_one_odd_character_does_not_change_the_encoding(tmp_path, item, encoding):
    assert read_file(
        tmp_path, f"user,item\nann,{item}\n".encode(encoding)
    ).liked_pairs().rows() == [("ann", item)]


@pytest.mark.parametrize(
    ("item", "encoding"), [("苹果", "gbk"), ("Привет", "cp1251"), ("りんご", "shift_jis")]
)
def test_another_encoding_is_refused_until_it_is_named(tmp_path, item, encoding):
    content = f"user,item\nann,{item}\n".encode(encoding)
    with pytest.raises(DataError, match=r"line 2: not text in UTF-8.*--encoding"):
        read_file(tmp_path, content)
    assert read_file(tmp_path, content, encoding=encoding).liked_pairs().rows() == [("ann", item)]


def test_one_bad_byte_does_not_garble_the_rest(tmp_path):
    with pytest.raises(DataError, match="line 202: not text in UTF-8"):
        read_file(tmp_path, ("user,item\n" + "ann,Café\n" * 200).encode() + b"cat,cut\xc3\n")


@pytest.mark.parametrize("title", ["Café", "Björk", "Dvořák", "it\u2019s", "苹果"])
@pytest.mark.parametrize("damage", [b"\xc3", b"\xe2\x80", b"\xe9", b"\xa0"])
@pytest.mark.parametrize("whole_lines", [1, 5])
def test_damage_early_in_utf_8_is_refused_with_its_line(tmp_path, title, damage, whole_lines):
    with pytest.raises(DataError, match="line 2: not text in UTF-8"):
        read_file(
            tmp_path,
            b"user,item\ncat,cut" + damage + b"\n" + f"ann,{title}\n".encode() * whole_lines,
        )


@pytest.mark.parametrize("encoding", ["gbk", "big5", "euc_kr"])
@pytest.mark.parametrize("title", ["王菲", "五月天", "周杰倫", "Live in 北京"])
def test_one_title_of_another_script_among_plain_ones_is_refused(tmp_path, title, encoding):
    with pytest.raises(DataError, match=r"line 3: .*--encoding"):
        read_file(
            tmp_path, f"user,item\nann,Radiohead\nbob,{title}\ncat,The Cure\n".encode(encoding)
        )


def test_a_run_of_accents_among_western_titles_is_western(tmp_path):
    titles = [
        "Björk",
        "Sigur Rós",
        "Rinôçérôse",
        "Mötley Crüe",
        "Beyoncé",
        "Édith Piaf",
        "Céline Dion",
    ]
    content = "user,item\n" + "".join(f"ann,{title}\n" for title in titles)
    assert read_file(tmp_path, content.encode("cp1252")).interactions["item"].to_list() == titles


def test_the_first_accent_may_come_late_in_one_long_line(tmp_path):
    (path := tmp_path / "long.json").write_bytes(f'["{"plain " * 100_000}Café"]'.encode())
    assert read_text(path).endswith('Café"]')


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_may_come_late(tmp_path, encoding):
    content = f"user,item\n{PLAIN_ROWS}" + "ann,Café €\n" * 5000
    assert read_file(tmp_path, content.encode(encoding)).interactions["item"][-1] == "Café €"


@pytest.mark.parametrize(
    ("content", "titles"),
    [
        (
            '"item";"title"\n"1";"The \\"Blue\\" Door"\n"2";"7\\" Single"\n',
            ['The "Blue" Door', '7" Single'],
        ),
        (f'item,title\n{PLAIN_ROWS}2,"A \\"B\\", C"\n3,\\N\n', ['A "B", C', None]),
        (f'item,title\n{PLAIN_ROWS}2,"A ""B"", C"\n', ['A "B", C']),
        ('item,title\n1,"C:\\dir\\"\n2,AC\\DC\n', ["C:\\dir\\", "AC\\DC"]),
        ('item,title\n1,7" Single\n2,Plain\n', ['7" Single', "Plain"]),
        ('item, title\n1, "A, B"\n2, Plain\n', ["A, B", "Plain"]),
        ("item,title\n1,'Til Dawn\n2,#1\n3,Singin'\n", ["'Til Dawn", "#1", "Singin'"]),
        (
            'item\ttitle\n1\t"Night Boat\n2\tPlain\n3\tMix 12"\n',
            ['"Night Boat', "Plain", 'Mix 12"'],
        ),
        ('item\ttitle\n1\t"Odd" One\n', ['"Odd" One']),
        ('item\ttitle\n1\t"Two\nlines"\n2\t"A ""B"""\n', ["Two\nlines", 'A "B"']),
        ('item;title\n0;x,x\n1;"x""x"\n2;x\'\'a\0x\n', ["x,x", 'x"x', "x''ax"]),
        ('"item" "title"\n"1" "The Tide"\n', ["The Tide"]),
    ],
    ids=range(12),
)
def test_quotation_marks(tmp_path, content, titles):
    assert read_items(tmp_path, content)["title"].tail(len(titles)).to_list() == titles


def test_valid_quoting_across_lines_is_noted_with_the_option_that_undoes_it(tmp_path):
    content = 'user,item,weight\nann,"Night Boat,1\nbob,Mix 12",2\n'
    assert (
        "span several lines; if they should not, give --quoting none"
        in read_file(tmp_path, content).summary()
    )
    assert read_file(tmp_path, content, quoting="none").interactions["item"].to_list() == [
        '"Night Boat',
        'Mix 12"',
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            'user,item\na,b\nc,"d\ne,f\n',
            "line 3: a quotation mark .* does not close.*--quoting none",
        ),
        (
            'user,item\na,"A, B"\nc,7" Single\ne,f\n',
            "line 3: a quotation mark stands in an unquoted cell",
        ),
        (f"user,item\n{PLAIN_ROWS}a,b,c\n", "line 30002: 3 cells, where the first lines have 2"),
        ("user,item,weight\n\na,b,1\n\n\na,c,lots\n", "line 6: weight 'lots'"),
    ],
    ids=range(4),
)
def test_a_broken_line_is_named(tmp_path, content, message):
    with pytest.raises(DataError, match=message):
        read_file(tmp_path, content)


@pytest.mark.parametrize(
    ("content", "users"),
    [
        ("user,item\n1,a\nNULL,b\n\\N,c\nann,d\n", ["1", "ann"]),
        ("user,item\n1,a\nNA,b\nnan,c\n", ["1"]),
        ('"user","item","rating"\n"ann","a",NA\nNA,"b",5\n"NA","c",4\n', ["ann", "NA"]),
        ("user,item\n007,a\n7,b\nNA,c\n", ["007", "7", "NA"]),
    ],
)
def test_markers_of_a_missing_value_are_no_user(tmp_path, content, users):
    assert read_file(tmp_path, content).interactions["user"].to_list() == users


TITLES = st.lists(
    st.text("ab ,;|\t\"'é€", min_size=1).map(lambda text: f"x{text}x"), min_size=1, max_size=8
)


@given(TITLES, st.sampled_from(",;|\t"), st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
def test_what_a_csv_writer_wrote_reads_back(tmp_path_factory, titles, separator, quoting):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, quoting=quoting).writerows(
        [("item", "title"), *enumerate(titles, 1)]
    )
    assert read_items(tmp_path_factory.mktemp("data"), text.getvalue())["title"].to_list() == titles
