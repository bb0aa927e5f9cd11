def discounted(cents, percent):
    return cents * percent // 100
