// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * smc_ueid NAME
 *
 * Gives this host a user-defined enterprise ID, as `smcr ueid add NAME` of smc-tools does. Over
 * RoCEv2, Linux uses SMC-R only between hosts that have such an ID in common.
 */
#include <err.h>
#include <errno.h>
#include <linux/genetlink.h>
#include <linux/smc.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#define EID_LENGTH 32

struct message {
	struct nlmsghdr header;
	union {
		struct {
			struct genlmsghdr generic;
			char attributes[4096];
		};
		struct nlmsgerr outcome;
	};
};

/* Sends a request whose only attribute is a string, and returns the first reply. */
static struct message ask(int family, int command, int flags, int type, const char *text)
{
	struct nlattr attribute = { .nla_len = NLA_HDRLEN + strlen(text) + 1, .nla_type = type };
	struct message message = {
		.header = {
			.nlmsg_len = NLMSG_LENGTH(GENL_HDRLEN + NLA_ALIGN(attribute.nla_len)),
			.nlmsg_type = family,
			.nlmsg_flags = NLM_F_REQUEST | flags,
		},
		.generic = { .cmd = command, .version = 1 },
	};
	int netlink = socket(AF_NETLINK, SOCK_RAW, NETLINK_GENERIC);

	memcpy(message.attributes, &attribute, NLA_HDRLEN);
	strcpy(message.attributes + NLA_HDRLEN, text);
	if (netlink < 0 || send(netlink, &message, message.header.nlmsg_len, 0) < 0 ||
	    recv(netlink, &message, sizeof(message), 0) < 0)
		err(1, "netlink");
	if (message.header.nlmsg_type == NLMSG_ERROR && message.outcome.error) {
		errno = -message.outcome.error;
		err(1, "%s", text);
	}
	return message;
}

static int smc_family(void)
{
	struct message reply = ask(GENL_ID_CTRL, CTRL_CMD_GETFAMILY, 0, CTRL_ATTR_FAMILY_NAME,
				   SMC_GENL_FAMILY_NAME);
	struct nlattr attribute;
	__u16 family;

	for (char *next = reply.attributes; next < (char *)&reply + reply.header.nlmsg_len;
	     next += NLA_ALIGN(attribute.nla_len)) {
		memcpy(&attribute, next, NLA_HDRLEN);
		if (attribute.nla_type == CTRL_ATTR_FAMILY_ID) {
			memcpy(&family, next + NLA_HDRLEN, sizeof(family));
			return family;
		}
	}
	errx(1, "the kernel's reply names no family");
}

int main(int argc, char **argv)
{
	char padded[EID_LENGTH + 1];

	if (argc != 2 || strlen(argv[1]) > EID_LENGTH)
		errx(2, "usage: smc_ueid NAME, with up to %d capitals, digits, dots and hyphens", EID_LENGTH);
	snprintf(padded, sizeof(padded), "%-*s", EID_LENGTH, argv[1]);
	ask(smc_family(), SMC_NETLINK_ADD_UEID, NLM_F_ACK, SMC_NLA_EID_TABLE_ENTRY, padded);
	return 0;
}
