def minutes(text):
    """The minutes since midnight of a time such as "07:30"."""
    hour, minute = text.split(":")
    return int(hour) * 60 + int(minute)
