import unittest

from prices import discounted


class Discounts(unittest.TestCase):
    def test_a_discount_is_taken_off(self):
        assert discounted(2000, 10) == 1800
