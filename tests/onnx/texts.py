"""Seeded text in many scripts."""

import random

PHRASES = [
    "The quick brown fox",
    "isn't e-mail (v2.1) $5?",
    'she said, "unbelievable"',
    "NULL",
    "Grüße aus Köln; STRAßE",
    "déjà vu à l'hôtel",
    "İstanbul'da ışık",  # noqa: RUF001
    "Tiếng Việt rất đẹp",
    "Zażółć gęślą jaźń",
    "Привет, мир",
    "ΟΔΥΣΣΕΥΣ ήρθε",
    "今天天气很好。",
    "東京でラーメンを食べた",
    "안녕하세요 세계",
    "مرحبًا بالعالم",
    "שָׁלוֹם עולם",
    "नमस्ते दुनिया",
    "สวัสดีครับ",
    "வணக்கம் உலகம்",
    "good 👍🏽 👩\u200d💻",
    "two\nlines\tand a tab",
    "cafe\u0301 ﬁn №5",
]


def sentences(count: int, most_phrases: int = 2) -> list[str]:
    """All differ, so that a row in the wrong place is noticed."""
    generator = random.Random(1)
    return [
        " ".join(
            [*generator.sample(PHRASES, generator.randint(1, most_phrases)), str(i)]
        )
        for i in range(count)
    ]
