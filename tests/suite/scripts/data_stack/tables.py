import io

import pandas as pd

sales = pd.read_csv(
    io.StringIO(
        "day,region,cents\n2026-03-28,north,2000000000\n2026-03-30,south,80\n2026-04-02,north,2000000000\n"
    ),
    parse_dates=["day"],
)
print(sales.groupby("region")["cents"].agg(["sum", "count"]))
print(sales.set_index("day").resample("MS")["cents"].sum().tolist())
print(
    sales.merge(pd.DataFrame({"region": ["north"], "manager": ["a"]}), how="left")
    .isna()
    .sum()
    .sum()
)
print(sales["day"].dt.tz_localize("Europe/Berlin").dt.tz_convert("UTC").dt.hour.tolist())
print(sales["cents"].rolling(2).mean().tolist(), sales["region"].value_counts().to_dict())
print(sales[["region", "cents"]].to_markdown(index=False))

sales.to_excel("sales.xlsx", index=False)
sales.to_csv("sales.csv.bz2", index=False)
print(pd.read_excel("sales.xlsx")["cents"].sum(), len(pd.read_csv("sales.csv.bz2")))
