// Makes `strftime` give what it gives on Linux. This C library lacks some of glibc's conversions,
// and answers a format that has one with an empty string.

#include <locale.h>
#include <time.h>
#include <wchar.h>
#include <wctype.h>

#include "guest.h"

// This is the place of `tm_zone` in a `time.struct_time`.
#define ZONE_FIELD 9
// The C library gives the text of one conversion this much room.
#define LONGEST_CONVERSION 100

typedef char Buffer[LONGEST_CONVERSION];

// Adds the flag `^`, which asks for capitals, and lets a final percent sign stand for itself.
size_t __real_wcsftime(wchar_t *text, size_t room, const wchar_t *format, const struct tm *time);
size_t __wrap_wcsftime(wchar_t *text, size_t room, const wchar_t *format, const struct tm *time) {
    size_t length = wcslen(format);
    if (!wcschr(format, '^') && !(length && format[length - 1] == '%'))
        return __real_wcsftime(text, room, format, time);

    wchar_t *plain = calloc(length + 1, LONGEST_CONVERSION * sizeof *plain), *end = plain;
    if (!plain) return 0;
    while (*format) {
        if (format[0] == '%' && format[1] == '^' && iswalpha(format[2])) {
            size_t count =
                __real_wcsftime(end, LONGEST_CONVERSION, (wchar_t[]){'%', format[2], 0}, time);
            for (; count; count--, end++) *end = towupper(*end);
            format += 3;
        } else if ((*end++ = *format++) == '%') {
            *end++ = *format ? *format++ : '%';
        }
    }
    *end = 0;
    size_t written = __real_wcsftime(text, room, plain, time);
    free(plain);
    return written;
}

// glibc calls this zone GMT, and scripts print that name in the dates of HTTP and mail.
PyObject *__real_time_gmtime(PyObject *module, PyObject *arguments);
PyObject *__wrap_time_gmtime(PyObject *module, PyObject *arguments) {
    PyObject *time = __real_time_gmtime(module, arguments);
    PyObject *zone = time ? PyUnicode_InternFromString("GMT") : NULL;
    if (!zone) {
        Py_XDECREF(time);
        return NULL;
    }
    Py_DECREF(PyStructSequence_GetItem(time, ZONE_FIELD));
    PyStructSequence_SetItem(time, ZONE_FIELD, zone);
    return time;
}

// Writes the local zone's name, for a time that has no zone of its own.
static int write_zone_name(Buffer *buffer, bool is_summer) {
    PyObject *names = PyImport_ImportModuleAttrString("time", "tzname");
    const char *name[2] = {"", ""};
    if (!names || !PyArg_ParseTuple(names, "ss", &name[0], &name[1])) PyErr_Clear();
    int length = snprintf(*buffer, sizeof *buffer, "%.99s", name[is_summer]);
    Py_XDECREF(names);
    return length;
}

// Returns the text of one conversion, and stores its length.
const char *__real___strftime_fmt_1(Buffer *, size_t *, int, const struct tm *, locale_t, int);
const char *__wrap___strftime_fmt_1(Buffer *buffer, size_t *length, int conversion,
                                    const struct tm *time, locale_t locale, int padding) {
    if (conversion == 'k' || conversion == 'l') {
        return __real___strftime_fmt_1(buffer, length, conversion == 'k' ? 'H' : 'I', time, locale,
                                       padding ?: '_');
    } else if (conversion == 'P') {
        *length = sprintf(*buffer, time->tm_hour < 12 ? "am" : "pm");
    } else if (conversion == 's') {
        struct tm copy = *time;
        *length = sprintf(*buffer, "%lld", mktime(&copy));
    } else if (conversion == 'Z' && !time->__tm_zone && time->tm_isdst >= 0) {
        *length = write_zone_name(buffer, time->tm_isdst > 0);
    } else {
        const char *text =
            __real___strftime_fmt_1(buffer, length, conversion, time, locale, padding);
        // The caller would read past the end of the format if a zero counted as a conversion.
        if (text || !conversion) return text;
        *length = padding ? sprintf(*buffer, "%%%c%c", padding, conversion)
                          : sprintf(*buffer, "%%%c", conversion);
    }
    return *buffer;
}
