def cents(text):
    """An amount such as "19.99" or "-4", in whole cents."""
    return int(float(text) * 100)
