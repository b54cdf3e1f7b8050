"""Seeded texts that tokenizers find hard."""

import random

AWKWARD = [
    *" " * 24,
    *"\t\n\r\x00\x1c\x7f\x85\xa0\xad\u1680\u180e\u2003\u2028\u3000\u200b\u200c\u200d\ufeff\ufffd",
    *"\u0301\u0308\u0345\u093f\u0e33\u0600\u0d4e\ufe0f\uff9e\u20e3\U000e0020\U0001f3fd\U000110bd",
    *"aAzé¨´İıßΣςǅﬁ①½ｶ中文한\u1112\u1161\u11abक्षม้عربي😀🇩🇪▁Ġ#'\".,-!?019_;:()",
    *"\u3131\u314f\u017f\ufdfa\u212a\u037e\uf900",
    *["the", "Don't", "'s", "'ll", "ΟΔΟΣ", "unbelievable", "x" * 120, "\r\n", "12345", "##ing"],
    *["[SEP]", "[MASK]", "[UNK]", "<s>", "</s>", "<mask>", "<unk>", "<pad>", "<|endoftext|>"],
    "<extra_id_0>",
]
# With no mark or added token among them, these are all left to the kernels.
TAME = [
    *"      \n\n\t\r\xa0\u3000\x0b\x85'''stmdrvelSTLRE019\u0663½é中😀.,-_=(\"",
    *["the", "'re", "'LL", "'Ve", "\r\n", "1234567", "    ", "=" * 17, "aaaaa", "abab"],
]


def awkward(count, seed, parts=AWKWARD):
    draw = random.Random(seed)

    def part():
        if draw.random() < 0.9:
            return draw.choice(parts)
        return chr(draw.choice([draw.randrange(0xD800), draw.randrange(0xE000, 0x20000)]))

    return ["".join(part() for _ in range(draw.randrange(25))) for _ in range(count)]
