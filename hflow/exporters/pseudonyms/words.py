"""Words that may be in a person's field, and yet mean something else in other text."""

NOBODY = frozenset("anonymous n/a nobody none null tbd unassigned unknown".split())  # noqa: SIM905
"""They say that the name is not known, which a pseudonym would hide."""

_IMPERSONAL = """
    admin administrator agent airflow and annotator arm author auto automatic bag bot camera
    capture check collector com control controller converter data datahive debian default demo
    dev episode expert false file follower for foxglove frame gripper guest hflow host human
    import jetson joint joints keyboard lab labeler leader lerobot local localhost logger main
    manual mcap message model name node nvidia operator person pilot pipeline policy record
    recorder recording remote reviewer rig rlds robot root ros rosbag runner script scripted
    server service session shift sim simulation simulator software state station step system
    task team teleop teleoperator test tester the time tool topic train true ubuntu user
    validation vendor video worker writer"""
IMPERSONAL = frozenset(_IMPERSONAL.split())
"""Accounts, roles and programs. They identify nobody, so other text keeps them."""

_EVERYDAY = """
    amber angel april art august back baker ball banks bar basil bean bell berry best bill bin
    bird black block blue board bolt book bottom box brick brown bush button cam can cap card
    carry case cherry chip clay close cook cup day del den der dish door down drawer drew field
    fish fold front ginger glass gold grace grant gray green grey hall hand hang head high hill
    home hook hope house iron jack jar june key king lamb lane lay left lemon light lime line
    little lock long love low man march mark marker mat max may min mint new night olive one
    open orange page pan park pat peach peg pen penny pepper pick pin pink place plate pool pot
    press price put ray read red rice right ring rock rod rose run sage salt sand set sharp
    short side silver small snow spring stack stone strong sun table tan tin top turn two van
    violet von wall wash water west white will win wood yellow young"""
EVERYDAY = frozenset(_EVERYDAY.split())
"""Names that tasks use as plain words, as in "mark the green box"."""
