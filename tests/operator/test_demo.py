import re

from tests.support.demos import output_of
from tests.support.ports import reserved_ports


def test_the_demo_counts_to_four():
    with reserved_ports() as port:
        printed = output_of("demo_counter", port)
    assert re.findall(r"-> (\d)|(gone)", printed) == [("1", ""), ("2", ""), ("", "gone"), ("3", ""), ("4", "")]
