import pytest

from benchmarks.ratings import read_ratings


@pytest.mark.parametrize(
    "text",
    [
        "7\t20\t4.5\t881250949\n3\t10\t1\t881250950\n",
        "7::20::4.5::978300760\n3::10::1::978302109",
        "\ufeffuserId,movieId,rating,timestamp\r\n\r\n7, 20, 4.5, 1\r\n3,10,1,2\r\n\r\n",
        '"USER";"ITEM";"RATING"\r"7";"20";"4.5"\r  3 ; 10 ; 1 \r',
    ],
)
def test_the_usual_layouts_read_alike(text, tmp_path):
    (tmp_path / "ratings").write_bytes(text.encode())
    found = [part.tolist() for part in read_ratings(tmp_path / "ratings")]
    assert found == [[1, 0], [1, 0], [4.5, 1]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"1,2,3\n\n4,5\n", "line 3"),
        (b"1,2,nan\n", "line 1"),
        (b"1,2,3\n4,,5\n", "line 2"),
        (b"1;2;3,5\n", "line 1"),
        (b"time,user,item,rating\n9,1,2,3\n", "in that order"),
        (b"user,item,rating\n,,\n", "no ratings"),
        ("1,2,3".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(content, message, tmp_path):
    (tmp_path / "ratings").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        read_ratings(tmp_path / "ratings")
