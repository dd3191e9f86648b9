// Opens a store or an output when its name is first used, and remembers the host's number for it.

#include "host.h"

const weir__handle *weir__open(weir_place at, weir__handles *handles, const char *name) {
    if (!name) weir_fail(at, "the name is NULL");
    for (const weir__handle *known = handles->first; known; known = known->next) {
        if (strcmp(known->name, name) == 0) return known;
    }
    weir_bytes text = weir__copy(&weir__lasting, weir_str(name));
    weir__check_text(at, "the name", text);
    host_result opened;
    handles->open(text.data, text.size, &opened);
    if (opened.is_error) weir_fail(at, "%.*s", (int)opened.error.size, opened.error.data);

    weir__handle *handle = weir__allocate(&weir__lasting, sizeof *handle);
    *handle = (weir__handle){handles->first, text.data, opened.number};
    return handles->first = handle;
}
