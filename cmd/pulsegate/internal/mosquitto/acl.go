package mosquitto

import (
	"fmt"

	"github.com/pulsegate/pulsegate/buffer/message/topic"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/textfile"
)

// ACL is an acl_file. Mosquitto asks a user's own entries first, and the
// patterns only if those neither grant nor deny. In each, a denial wins.
type ACL struct {
	Users    []string              // in the order of the file; "" is the anonymous client
	ByUser   map[string][]ACLEntry // the "topic" lines
	Patterns []ACLEntry            // for everyone, with %u and %c
}

// ACLEntry is one "topic" or "pattern" line. With neither Read nor Write, it denies.
type ACLEntry struct {
	Line        *Line
	Filter      string
	Read, Write bool
}

// ReadACL reads an acl_file.
func ReadACL(path string) (*ACL, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	acl, user := &ACL{ByUser: map[string][]ACLEntry{}}, ""
	for line := range lines(path, text) {
		if line.Name == "user" && line.Value != "" {
			user = line.Value
			continue
		}
		entry, err := parseACLEntry(line)
		switch {
		case err != nil:
			return nil, err
		case line.Name == "pattern":
			acl.Patterns = append(acl.Patterns, entry)
		default:
			if acl.ByUser[user] == nil {
				acl.Users = append(acl.Users, user)
			}
			acl.ByUser[user] = append(acl.ByUser[user], entry)
		}
	}
	return acl, nil
}

func parseACLEntry(line *Line) (ACLEntry, error) {
	if line.Name != "topic" && line.Name != "pattern" {
		return ACLEntry{}, fmt.Errorf(`%s:%d: expected "user NAME", "topic" or "pattern"`, line.File, line.Number)
	}
	access, filter := cutWord(line.Value)
	if filter == "" {
		access, filter = "readwrite", access
	}
	entry := ACLEntry{Line: line, Filter: filter, Read: access == "read" || access == "readwrite", Write: access == "write" || access == "readwrite"}
	if !entry.Read && !entry.Write && access != "deny" {
		return entry, fmt.Errorf("%s: %q is not read, write, readwrite or deny", line, access)
	}
	if err := topic.CheckFilter(filter); err != nil {
		return entry, fmt.Errorf("%s: %q: %w", line, filter, err)
	}
	return entry, nil
}
