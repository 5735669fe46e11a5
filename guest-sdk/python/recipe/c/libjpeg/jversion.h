// The template needs no filling in, because its one blank is in a message that Pillow never shows.
#include "jversion.h.in"
