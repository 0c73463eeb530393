/* More arguments: [SUITE [FRAGMENT]], a suite's number in hex and a
 * max_fragment_length code. */
#include <mbedtls/net_sockets.h>
#include <mbedtls/ssl.h>
#include <sys/random.h>

#include "pipe.h"

static mbedtls_ssl_context ssl;

static int random_bytes(void *unused, unsigned char *buf, size_t len) {
	(void)unused;
	return getrandom(buf, len, 0) != (ssize_t)len;
}

static int checked(const char *step, int result) {
	if (result == MBEDTLS_ERR_SSL_WANT_READ || result == MBEDTLS_ERR_SSL_WANT_WRITE) return AGAIN;
	if (result < 0) fail(step, result);
	return result;
}

static void tls_connect(int fd, char **more_args) {
	static mbedtls_ssl_config config;
	static mbedtls_net_context net;
	static int suites[2];

	mbedtls_ssl_config_init(&config);
	checked("defaults", mbedtls_ssl_config_defaults(&config, MBEDTLS_SSL_IS_CLIENT, MBEDTLS_SSL_TRANSPORT_STREAM, MBEDTLS_SSL_PRESET_DEFAULT));
	mbedtls_ssl_conf_rng(&config, random_bytes, NULL);
	checked("key", mbedtls_ssl_conf_psk(&config, key, key_len, (const unsigned char *)identity, strlen(identity)));
	if (more_args[0]) {
		suites[0] = strtol(more_args[0], NULL, 16);
		mbedtls_ssl_conf_ciphersuites(&config, suites);
		if (more_args[1]) checked("fragment", mbedtls_ssl_conf_max_frag_len(&config, atoi(more_args[1])));
	}
	mbedtls_ssl_init(&ssl);
	checked("setup", mbedtls_ssl_setup(&ssl, &config));
	net.fd = fd;
	mbedtls_ssl_set_bio(&ssl, &net, mbedtls_net_send, mbedtls_net_recv, NULL);
	checked("handshake", mbedtls_ssl_handshake(&ssl));
}

static int tls_read(unsigned char *buf, size_t len) { return checked("read", mbedtls_ssl_read(&ssl, buf, len)); }

static int tls_write(const unsigned char *buf, size_t len) { return checked("write", mbedtls_ssl_write(&ssl, buf, len)); }
