package migrate

import (
	"slices"
	"strings"

	"github.com/pulsegate/pulsegate/buffer/message/topic"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/mosquitto"
	"github.com/pulsegate/pulsegate/edge/access"
)

// aclUse is an ACL as some listeners read it.
type aclUse struct {
	file           string
	userIsClientID bool
}

// access writes each ACL once, for the listeners that have it.
func (m *migration) access(listeners []*listener) {
	var uses []aclUse
	users := map[aclUse][]*listener{}
	for _, l := range listeners {
		use := aclUse{l.aclFile, l.userIsClientID}
		if users[use] == nil && use.file != "" {
			uses = append(uses, use)
		}
		users[use] = append(users[use], l)
	}
	for _, use := range uses {
		acl, err := mosquitto.ReadACL(use.file)
		if !m.check(err) {
			continue
		}
		var addresses []string
		for _, l := range users[use] {
			if len(users) > 1 {
				addresses = append(addresses, l.address)
			}
			if l.subjectIsUser && dependsOnUser(acl, use) {
				m.wouldGrantMore(l.options["use_subject_as_username"],
					"a certificate's user is its common name; switch to use_identity_as_username, and name the users in the ACL so")
			}
		}
		m.rules(acl, use, addresses)
	}
}

func dependsOnUser(acl *mosquitto.ACL, use aclUse) bool {
	return slices.ContainsFunc(acl.Users, func(user string) bool { return user != "" }) ||
		slices.ContainsFunc(acl.Patterns, func(e mosquitto.ACLEntry) bool {
			return strings.Contains(e.Filter, "%u") || use.userIsClientID && strings.Contains(e.Filter, "%c")
		})
}

func (m *migration) rules(acl *mosquitto.ACL, use aclUse, addresses []string) {
	for _, user := range acl.Users {
		rule := m.rule(acl.ByUser[user], strings.NewReplacer())
		rule.Anonymous = user == ""
		if !rule.Anonymous {
			rule.Users = []string{user}
		}
		m.writeRule(rule, addresses)
	}
	clientID := access.ClientIDPlaceholder
	if use.userIsClientID {
		clientID = access.UserPlaceholder
	}
	patterns := m.rule(acl.Patterns, strings.NewReplacer("%u", access.UserPlaceholder, "%c", clientID))
	patterns.Fallback = true
	m.writeRule(patterns, addresses)
}

func (m *migration) rule(entries []mosquitto.ACLEntry, placeholders *strings.Replacer) (rule access.Rule) {
	const onlyText = "Mosquitto reads %u and %c only in a pattern, and {braces} never; as it stands it is plain text"
	for _, e := range entries {
		filled := []string{"%u", "%c"}
		if e.Line.Name != "pattern" {
			filled = nil
		}
		filter, denies := placeholders.Replace(e.Filter), !e.Read && !e.Write
		switch mistaken := topic.CheckPlaceholders(e.Filter, filled...) != nil; {
		case mistaken && denies:
			m.wouldGrantMore(e.Line, onlyText)
		case mistaken:
			m.notCarried(e.Line, onlyText)
		case denies:
			rule.Deny = append(rule.Deny, filter)
		default:
			if e.Write {
				rule.Publish = append(rule.Publish, filter)
			}
			if e.Read {
				rule.Subscribe = append(rule.Subscribe, filter)
			}
		}
	}
	return rule
}

func (m *migration) writeRule(rule access.Rule, addresses []string) {
	if len(rule.Publish)+len(rule.Subscribe)+len(rule.Deny) == 0 {
		return
	}
	m.out.table("[[access]]")
	m.out.setList("listeners", addresses...)
	m.out.setList("users", rule.Users...)
	m.out.setFlag("anonymous", rule.Anonymous)
	m.out.setFlag("fallback", rule.Fallback)
	m.out.setList("publish", rule.Publish...)
	m.out.setList("subscribe", rule.Subscribe...)
	m.out.setList("deny", rule.Deny...)
}
