"""`privguard list`"""


def list_parts() -> None:
    """Show the datasets, models, attacks and defenses, with their parameters.

    Example: privguard list
    """
    from rich.table import Table

    from privguard.attacks.membership import ATTACKS
    from privguard.attacks.updates import UPDATE_ATTACKS
    from privguard.data import DATASETS
    from privguard.defenses import DEFENSES
    from privguard.models import built_in_models
    from privguard.rendering.terminal import make_console

    sections = {
        "Datasets": DATASETS,
        "Models": {name: summary for name, (_, summary) in built_in_models().items()},
        "Membership attacks": {name: attack.help() for name, attack in ATTACKS.items()},
        "Update attacks": {name: attack.help() for name, attack in UPDATE_ATTACKS.items()},
        "Defenses": {name: defense.help() for name, defense in DEFENSES.items()},
    }
    console = make_console()
    for title, entries in sections.items():
        table = Table(title=title, title_justify="left", title_style="bold", show_header=False, box=None)
        table.add_column(style="cyan", min_width=18)
        for name, text in entries.items():
            table.add_row(name, text)
        console.print(table, "")
