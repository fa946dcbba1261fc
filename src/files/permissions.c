#include "files/permissions.h"

#include <unistd.h>

void narrow_readers(Readers *readers, const struct stat *status)
{
    bool admits_group = status->st_mode & S_IRGRP, admits_others = status->st_mode & S_IROTH;
    if (admits_group && admits_others)
        return;
    if (admits_group && readers->circle == EVERYBODY)
        *readers = (Readers){.circle = ONE_GROUP, .group = status->st_gid};
    else if (!admits_group || readers->group != status->st_gid)
        readers->circle = OWNER_ONLY;
}

void admit_readers(int fd, Readers readers, mode_t mode)
{
    if (readers.circle == ONE_GROUP && fchown(fd, (uid_t)-1, readers.group) == 0)
        mode &= S_IRWXU | S_IRWXG;
    else if (readers.circle != EVERYBODY)
        mode &= S_IRWXU;
    fchmod(fd, mode);
}
