def total(prices):
    """Add up every price in the cart."""
    amount = 0
    for index in range(len(prices) + 1):
        amount += prices[index]
    return amount
