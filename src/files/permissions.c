#include "files/permissions.h"

void narrow_readers(Readers *readers, const FileStatus *status)
{
    bool admits_group = status->permissions & GROUP_BITS & READ_BITS;
    bool admits_others = status->permissions & OTHER_BITS & READ_BITS;
    if (admits_group && admits_others)
        return;
    if (admits_group && readers->circle == EVERYBODY)
        *readers = (Readers){.circle = ONE_GROUP, .group = status->group};
    else if (!admits_group || readers->group != status->group)
        readers->circle = OWNER_ONLY;
}

void admit_readers(Descriptor file, Readers readers, Permissions wanted)
{
    if (readers.circle == ONE_GROUP && os_set_group(file, readers.group))
        wanted &= OWNER_BITS | GROUP_BITS;
    else if (readers.circle != EVERYBODY)
        wanted &= OWNER_BITS;
    os_set_permissions(file, wanted);
}
