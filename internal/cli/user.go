package cli

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"strings"

	"github.com/fencepost/fencepost/internal/childproc/confine"
)

// runAs sets cmd up for the USER[:GROUP] of --user. As with runuser, the command gets that user's
// groups, HOME, USER and LOGNAME. Numbers need no account, but then the group must be given.
func runAs(cmd *exec.Cmd, who string) error {
	name, groupName, hasGroup := strings.Cut(who, ":")
	lookUp := user.Lookup
	if _, err := parseID(name); err == nil {
		lookUp = user.LookupId
	}
	var groups []string
	account, err := lookUp(name)
	if err == nil {
		groups, err = account.GroupIds()
	} else if _, notNumber := parseID(name); notNumber == nil && hasGroup {
		account, err = &user.User{Uid: name, Username: name, HomeDir: "/"}, nil
	}
	if err != nil {
		return fmt.Errorf("%w; give a name from /etc/passwd, or numbers as UID:GID", err)
	}

	if _, notNumber := parseID(groupName); notNumber == nil {
		account.Gid = groupName
	} else if hasGroup {
		group, err := user.LookupGroup(groupName)
		if err != nil {
			return err
		}
		account.Gid = group.Gid
	}
	var ids []uint32
	for _, text := range append([]string{account.Uid, account.Gid}, groups...) {
		id, err := parseID(text)
		if err != nil {
			return err
		}
		ids = append(ids, id)
	}
	// Only root may set the groups, even to those that a user has already.
	credential := confine.Credential{UID: ids[0], GID: ids[1], Groups: ids[2:], KeepGroups: os.Geteuid() != 0}
	cmd.SysProcAttr = credential.Attr()
	cmd.Env = append(os.Environ(), "HOME="+account.HomeDir, "USER="+account.Username, "LOGNAME="+account.Username)
	return nil
}

// parseID refuses the highest id, which the kernel reads as "leave unchanged".
func parseID(text string) (uint32, error) {
	id, err := strconv.ParseUint(text, 10, 32)
	if err != nil || id == 1<<32-1 {
		return 0, errors.New(strconv.Quote(text) + " is no user or group id")
	}
	return uint32(id), nil
}
