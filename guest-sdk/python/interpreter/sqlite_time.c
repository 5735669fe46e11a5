// Adds the modifiers `localtime` and `utc` to SQLite's date functions. SQLite was built without
// them, so that any date which used one would be NULL.

#include <strings.h>
#include <time.h>

#include "guest.h"

#define MILLISECONDS_PER_DAY 86400000.0
// This is the start of 1970, in the seconds of the Julian day count.
#define UNIX_EPOCH 210866760000LL
// A local time in the gap of a clock change has no answer, and SQLite gives up after this many.
#define MAX_GUESSES 4

// These mirror private types of SQLite 3.51, as far as they are needed here.
typedef struct Value Value;

typedef struct {
    Value *result;
} Context;

typedef struct {
    int64_t julian_milliseconds;
    int calendar[6];
    double seconds;
    char validity[4];
    unsigned is_raw : 1, is_error : 1, shows_fractions : 1, is_utc : 1, is_local : 1;
} Date;

const char *sqlite3_value_text(Value *value);
void sqlite3_result_double(Context *context, double number);
void sqlite3_result_null(Context *context);

static int64_t to_local(int64_t julian_milliseconds) {
    time_t seconds = julian_milliseconds / 1000 - UNIX_EPOCH;
    struct tm local;
    localtime_r(&seconds, &local);
    return julian_milliseconds + 1000LL * local.__tm_gmtoff;
}

static int64_t to_utc(int64_t local) {
    int64_t guess = local;
    for (int count = 1; count < MAX_GUESSES; count++) guess -= to_local(guess) - local;
    return guess;
}

static bool is_modifier(Value *value, const char *name) {
    const char *text = sqlite3_value_text(value);
    return text && !strcasecmp(text, name);
}

// Parses a time and applies its modifiers. It returns zero if they are valid.
int __real_isDate(Context *context, int count, Value **values, Date *date);
int __wrap_isDate(Context *context, int count, Value **values, Date *date) {
    int last = count - 1;
    while (last > 0 && !is_modifier(values[last], "localtime") && !is_modifier(values[last], "utc"))
        last--;
    if (last <= 0) return __real_isDate(context, count, values, date);

    Date before;
    if (__wrap_isDate(context, last, values, &before)) return 1;
    bool wants_utc = is_modifier(values[last], "utc");
    int64_t time = before.julian_milliseconds;
    if (wants_utc ? !before.is_utc : !before.is_local)
        time = wants_utc ? to_utc(time) : to_local(time);

    // The other modifiers start from the converted time. The result is a value that can hold it.
    Value *modifier = values[last];
    sqlite3_result_double(context, time / MILLISECONDS_PER_DAY);
    values[last] = context->result;
    int is_invalid = __real_isDate(context, count - last, values + last, date);
    values[last] = modifier;
    sqlite3_result_null(context);
    date->shows_fractions |= before.shows_fractions;
    date->is_utc = wants_utc;
    date->is_local = !wants_utc;
    return is_invalid;
}
