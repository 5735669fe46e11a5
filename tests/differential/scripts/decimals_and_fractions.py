from decimal import ROUND_HALF_UP, Decimal, localcontext
from fractions import Fraction

print(
    (Decimal("19.995") * 3).quantize(Decimal("0.01"), ROUND_HALF_UP), f"{Decimal('1234567.5'):,.2f}"
)
with localcontext(prec=60):
    print(Decimal(2).sqrt())
print(sum(Fraction(1, n) for n in range(1, 20)), Fraction(3.14159).limit_denominator(100))
