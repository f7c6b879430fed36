def first():
    here = "first"
    breakpoint()
    return here


def second():
    import pdb

    here = "second"
    pdb.set_trace(header="a header")
    return here


print(first(), second())
