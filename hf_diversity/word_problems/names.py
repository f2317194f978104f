"""Other first names for the people in a problem, such that every "he" and "she" stays right.

A name stays if it is not on our lists, is part of a longer name, or appears in any other spelling.
"""

import re

import numpy as np

_WOMEN = """Abigail Alice Amanda Amelia Amina Amy Andrea Angela Anna Annie Ashley Barbara Becky Bella Beth Betty Brenda
Brittany Carla Carly Carmen Carol Carrie Chloe Cindy Claire Clara Cynthia Diana Diane Donna Dorothy Elena Elizabeth Ella
Ellen Elsa Emily Emma Erica Erin Fatima Fiona Gina Gloria Hannah Helen Ines Irene Isabella Jane Janet Janice Jenna
Jennifer Jenny Jessica Jill Joan Julia Julie Karen Kate Katie Kayla Keiko Kendra Kylie Laura Layla Leah Leila Linda Lisa
Lucy Lydia Mabel Madeline Maggie Mandy Marcy Maria Martha Mary Maya Megan Melanie Melissa Mia Michelle Molly Monica
Nadia Nancy Natalia Natalie Nicole Nina Nora Olivia Patricia Paula Phoebe Priya Rachel Rebecca Rita Ruth Sally Samantha
Sandra Sara Sarah Sheila Sophie Stacy Stella Stephanie Sue Susan Susie Tanya Tara Tiffany Tina Veronica Wendy Zoe"""
_MEN = """Aaron Adam Ahmed Alan Albert Andrew Andy Anthony Arjun Arthur Barry Ben Bert Billy Bob Brad Brandon Brian
Bruce Bryan Caleb Calvin Carl Carlos Chad Charles Connor Dan Daniel Danny Dave David Derek Diego Emeka Eric Ethan Frank
Fred Gary George Gerald Greg Hank Harry Henry Hugo Ian Ivan Jack Jacob Jake James Jared Jason Javier Jeff Jeremy Jerome
Jerry Jim Jimmy Joe Joel Joey John Johnny Jon Jorge Jose Joseph Josh Juan Justin Keith Ken Kenji Kevin Kyle Larry Leo
Lucas Luke Manny Marcus Mario Mark Martin Matt Matthew Michael Mike Nathan Neil Nick Noah Oliver Omar Oscar Pablo
Patrick Paul Pete Peter Phil Ralph Randy Richard Rick Robert Roger Ron Ryan Samuel Scott Sean Simon Steve Steven Ted
Thomas Tim Toby Todd Tom Tommy Tony Trevor Victor Vincent Walter William"""
_GROUPS = {name: group for group in (_WOMEN.split(), _MEN.split()) for name in group}

_CAPITALISED = re.compile(r"\b[A-Z][a-z]+\b")
_ABOUT_SPELLING = re.compile(r"\b(?:letters?|names?|initials?|alphabet\w*)\b")
_PART_OF_LONGER_NAME = re.compile(
    r"\b([A-Z][a-z]+)(?=(?:['’]s)?[ -][A-Z])|\b(?:St\.?|Saint|San|King|Lake|[Aa]n?|[Tt]he) ([A-Z][a-z]+)"
)
_INITIAL = re.compile(r"(?<![^\W\d]|['’.])(?![aAI] [a-z]{2}|x ?[\d$(.])[A-Za-z]\b")


def without_names(text: str) -> str:
    return _CAPITALISED.sub(lambda word: "Someone" if word[0] in _GROUPS else word[0], text)


def rename(question: str, solution: str, generator: np.random.Generator) -> tuple[str, str]:
    text = f"{question}\n{solution}"
    if _ABOUT_SPELLING.search(text):
        return question, solution
    asked, everywhere, lowered = dict.fromkeys(_CAPITALISED.findall(question)), _CAPITALISED.findall(text), text.lower()
    kept = {name for names in _PART_OF_LONGER_NAME.findall(text) for name in names}
    initials = {initial.upper() for initial in _INITIAL.findall(solution)}  # as in "let J be Jim's age"
    strangers = {word[:2] for word in everywhere if word not in asked or word not in _GROUPS}  # Jon beside John
    new_names: dict[str, str] = {}
    for name in asked:
        if name not in _GROUPS or name in kept or name[0] in initials or name[:2] in strangers:
            continue
        if len(re.findall(rf"\b{name.lower()}", lowered)) == everywhere.count(name):
            other = _GROUPS[name][generator.integers(len(_GROUPS[name]))]
            if other.lower() not in lowered and other not in new_names.values():
                new_names[name] = other

    def replace(match: re.Match[str]) -> str:
        name = new_names.get(match[1])
        return match[0] if name is None else f"{name}{match[2]}s" if match[2] else name

    pattern = re.compile(r"\b([A-Z][a-z]+)\b(?:(?<=s)(['’])(?= ))?")  # James' becomes Omar's
    return pattern.sub(replace, question), pattern.sub(replace, solution)
