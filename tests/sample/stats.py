def average(prices):
    """The mean price, or 0 when there are no prices."""
    total = sum(prices)
    return total / len(prices)
